"""The ladder: cancel, graceful, forced, abandon. Everything that reaper stops goes down this one."""

from __future__ import annotations

from time import monotonic

from .._base.deadline import Deadline
from .._base.log import count, info, label, some, warn
from .._base.report import Entry, Report
from .._owner.in_process import Workload
from .outcome import tally
from .policy import Policy, signal_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .job import Members

SLICE = 0.05
"""The longest that the core waits before Python sees a Ctrl-C, and a member its turn."""
DRAIN = 1.0
"""How long the reader of a pipe gets to finish, once its writers have gone."""
LINGER = 3.0
"""How long trackers and guardians get to clean up. torch's waits 2 s for new clients."""
SETTLE = 0.25
"""How long threads get to notice that their processes have gone, and processes to obey SIGSTOP."""
_MOST_RESUMPTIONS = 20


class Ladder:
    """`run` may be entered again from a signal handler: the steps then go on under their first deadlines.

    A `supervisor` stands back, however long it takes, once the `stop` command has taken charge.
    `progress` is told the time left whenever the graceful step wakes.
    """

    def __init__(
        self,
        policy: Policy,
        members: Members,
        workload: Workload | None = None,
        paths: Sequence[str] = (),
        *,
        supervisor: bool = False,
        interrupt_forces: bool = True,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        self.report: Report | None = None
        self._policy = policy
        self._members = members
        self._tree = members.tree
        self._workload = workload or Workload()
        self._paths = paths
        self._supervisor = supervisor
        self._interrupt_forces = interrupt_forces
        self._progress = progress
        self._deadlines: dict[str, Deadline] = {}
        self._began = monotonic()
        self._clear = False
        """Whether all members have gone, but for those that go last or cannot be signalled."""

    def run(self) -> Report:
        """An exception from a signal handler or the kernel is raised only after the steps have been resumed."""
        raised: list[BaseException] = []
        finished = False
        while not finished and len(raised) < _MOST_RESUMPTIONS:
            try:
                self._climb()
                finished = True
            except BaseException as error:
                raised.append(error)
                if isinstance(error, KeyboardInterrupt) and not self._hurry():
                    break
        self.report = self.report or self._abandon(None if finished else raised[-1])
        if raised:
            raise raised[0]
        return self.report

    def _climb(self) -> None:
        self._cancel()
        self._graceful()
        if self._policy.force:
            self._forced()
        self._let_the_last_finish()

    def _hurry(self) -> bool:
        """Ctrl-C jumps to the forced step. Where there is none, or it has begun, it ends the waiting."""
        can_force = self._interrupt_forces and self._policy.force and not self._stands_back
        if not can_force or "forced" in self._deadlines:
            return False
        self._deadlines.update(cancel=Deadline(0), graceful=Deadline(0))
        return True

    def _cancel(self) -> None:
        if self._workload.needs_cancelling():
            deadline = self._deadline("cancel", self._policy.cancel_wait)
            self._members.refresh()
            self._workload.cancel(deadline, all_must_end=not self._tree.living())

    def _graceful(self) -> None:
        policy = self._policy
        deadline = self._deadline("graceful", policy.grace)
        if not self._members.refresh() and not len(self._tree):
            self._clear = True
            return
        info(f"graceful: {signal_name(policy.signal)} to {count(len(self._tree), 'process')}")

        def signal() -> None:
            if not self._stands_back:
                self._tree.signal(policy.signal, policy.leader_first, min(DRAIN, policy.grace / 4))
            if self._progress:
                self._progress(deadline.left)

        self._clear = self._repeat(signal, deadline)
        self._workload.wait(Deadline(min(SETTLE, deadline.left)) if policy.force else deadline)

    def _forced(self) -> None:
        deadline = self._deadline("forced", self._policy.kill_wait)
        self._workload.force()
        if not self._clear:
            info("forced: SIGKILL to what is left")
            self._clear = self._repeat(self._kill, deadline)
        if self._workload.wait(deadline) and self._members.refresh():  # The work may have started more.
            self._clear = self._repeat(self._kill, deadline)

    def _kill(self) -> None:
        freezing = Deadline(SETTLE)
        while self._tree.freeze() and freezing.left:
            self._members.refresh()
        self._tree.kill(False, self._deadlines["forced"].left)

    def _let_the_last_finish(self) -> None:
        """While a member survives, its tracker stays too, and cleans up after it later."""
        self._members.spare_guardians_on_duty()
        if not self._clear or self._tree.wait(True, 0):
            return
        if not self._repeat(lambda: None, self._deadline("last", LINGER), last=True) and self._policy.force:
            self._repeat(lambda: self._tree.kill(True, 0), self._deadline("very last", 1), last=True)

    def _abandon(self, cut_short_by: BaseException | None) -> Report:
        names, signal = self._workload.names(), signal_name(self._policy.signal)
        report = tally(self._tree, names, signal, forced="forced" in self._deadlines)
        if not report.abandoned and (cut_short_by or not self._tree.settled):
            why = cut_short_by and f"the ladder was cut short by {cut_short_by!r}"
            report.abandoned = [
                Entry("processes that were not found", None, why or "new ones keep appearing")
            ]
        for process, reason in self._members.spared.items():
            info(f"spared {label(process)}: {reason}")
        self._tree.untag()
        self._workload.conclude(report)
        if report.abandoned:
            warn(f"abandoned {len(report.abandoned)}: {some(report.abandoned, 50)}")
        elif self._paths:
            from .._base.remove import remove_after

            remove_after(self._paths, self._policy.kill_wait, report)
        report.elapsed = monotonic() - self._began
        info(str(report))
        return report

    def _deadline(self, step: str, seconds: float) -> Deadline:
        return self._deadlines.setdefault(step, Deadline(seconds))

    @property
    def _stands_back(self) -> bool:
        return self._supervisor and self._tree.held

    def _repeat(self, act: Callable[[], None], deadline: Deadline, *, last: bool = False) -> bool:
        """Acts and waits until a rescan finds no member, and says whether that came about in time."""
        overdue = False
        while True:
            act()
            if overdue and not self._stands_back:
                return False
            gone = self._tree.wait(last, SLICE if self._stands_back else min(SLICE, deadline.left))
            overdue = not deadline.left
            look = gone or self._members.stale or (overdue and not self._stands_back)
            if look and not self._members.refresh() and gone:
                return True
