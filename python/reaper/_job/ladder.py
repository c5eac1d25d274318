"""The ladder: cancel, graceful, forced, abandon. Everything that reaper stops goes down this one.

It keeps the time. Whose turn it is for the graceful signal is decided in src/job/order.rs.
"""

from __future__ import annotations

import os

from .. import _native
from .._base import settings
from .._base.deadline import Call, Deadline
from .._base.log import count, info, label, signal_name, warn
from .._native import Group, Order, Origin, Sender, Whom
from . import programs
from .outcome import build_report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .._base.report import Report
    from .._native import Member, Patterns, Process
    from .job import Job
    from .policy import Policy
    from .srun import Steps

SLICE = 0.05
"""The longest that the core waits before Python sees a Ctrl-C, and a member its turn."""
LINGER = 3.0
"""How long trackers and guardians get to clean up. torch's waits 2 s for new clients."""
SETTLE = 0.25
"""How long threads get to notice that their processes have gone, and processes to obey SIGSTOP."""


class Companion:
    """Whatever takes part in a ladder besides the job's processes. This one does nothing."""

    def needs_cancelling(self) -> bool:
        return False

    def cancel(self, deadline: Deadline, *, all_must_end: bool) -> None:
        """The cancel step."""

    def signalled(self, job: Job, time_left: float) -> None:
        """Called whenever the graceful step wakes."""

    def stops_the_clock(self) -> bool:
        """Whether the grace has not begun to run yet."""
        return False

    def force(self) -> None:
        """Called as the forced step begins."""

    def wait(self, deadline: Deadline) -> bool:
        """Waits for what it runs inside this process, and says whether there ever was any."""
        return False

    def name_of(self, member: Member) -> str:
        return member.comm

    def was_timed_out(self, member: Member) -> bool:
        """Whether the guardian has run a ladder of its own on the member."""
        return False

    def conclude(self, report: Report) -> None:
        """Adds its own outcome."""


class Ladder:
    """Stops one job. `run` may be entered again from a signal handler: the steps keep their first deadlines.

    `order` stands in for the usual one, unless the policy has chosen. Ladders of one `id` follow one tag.
    """

    def __init__(
        self,
        job: Job,
        policy: Policy,
        companion: Companion | None = None,
        *,
        sender: Sender = Sender.ORDINARY,
        order: Order = Order.SAVERS_FIRST,
        id: int | None = None,
    ) -> None:
        self.report: Report | None = None
        self._job = job
        self._core = job.core
        self._policy = policy
        self._companion = companion or Companion()
        self._sender = sender
        chosen = (
            Order.ALL_AT_ONCE if policy.all_at_once else Order.LEADER_FIRST if policy.leader_first else order
        )
        self._order = order if order == Order.ALREADY_SENT else chosen
        self._id = int.from_bytes(os.urandom(4), "big") if id is None else id
        self._deadlines: dict[str, Deadline] = {}
        self._launchers: list[Patterns] | None = None
        self._steps: Steps | None = None
        self._dumping: set[int] = set()
        self._clear = False
        """Whether all members have gone, but for the cleaners and those that cannot be signalled."""

    def run(self) -> Report:
        """An exception from a signal handler is raised only once the steps have been finished."""
        if "whole" not in self._deadlines:
            policy = self._policy
            self._core.begin(self._id, self._sender, policy.signal, self._order, policy.grace / 4)
        whole = self._deadline("whole", 0)
        raised: list[BaseException] = []
        finished = False
        while not finished:
            try:
                self._cancel()
                self._graceful()
                self._forced()
                self._let_cleaners_finish()
                finished = True
            except BaseException as error:
                raised.append(error)
                if not self._can_resume(raised):
                    break
        if not self.report:
            self.report = self._abandon(None if finished else raised[-1])
            self.report.elapsed = whole.elapsed
            info(str(self.report))
        if raised:
            raise raised[0]
        return self.report

    def _can_resume(self, raised: list[BaseException]) -> bool:
        """Ctrl-C jumps to the forced step. Where there is none, or it has begun, it ends the waiting."""
        if not isinstance(raised[-1], KeyboardInterrupt):
            # A handler's error does not come back, whereas one of the kernel's does.
            return sum(isinstance(error, Exception) for error in raised) < 2
        may_force = (
            self._policy.force and self._sender != Sender.STOP_COMMAND and not self._core.stop_in_charge
        )
        if not may_force or "forced" in self._deadlines:
            return False
        self._deadlines.update(cancel=Deadline(0), graceful=Deadline(0), hurried=Deadline(0))
        return True

    def _cancel(self) -> None:
        if self._companion.needs_cancelling():
            deadline = self._deadline("cancel", self._policy.cancel_wait)
            self._companion.cancel(deadline, all_must_end=not self._job.living())

    def _graceful(self) -> None:
        self._deadline("graceful", self._policy.grace)
        if not self._job.look() and not len(self._core):
            self._clear = True
            return
        info(f"graceful: {signal_name(self._policy.signal)} to {count(len(self._core), 'process')}")
        self._clear = self._repeat(self._signal, "graceful")
        deadline = self._deadlines["graceful"]
        self._companion.wait(Deadline(min(SETTLE, deadline.left)) if self._policy.force else deadline)

    def _signal(self) -> float:
        """Signals those whose turn it is, and returns how long the ladder may sleep."""
        policy, stands_back = self._policy, self._core.stop_in_charge
        if stands_back or ("hurried" not in self._deadlines and self._companion.stops_the_clock()):
            self._deadlines["graceful"] = Deadline(policy.grace + SLICE)
        if stands_back:
            return SLICE
        left = self._deadlines["graceful"].left
        # Nobody is killed unasked: whoever still waits gets the signal in the last tenth of the grace.
        to_last_tenth = left - policy.grace / 10 if policy.force else float("inf")
        self._tell_wrappers()
        sruns = self._core.signal(Whom.IN_TURN if to_last_tenth > 0 else Whom.EVERYBODY)
        if sruns and not self._steps:
            from .srun import Steps

            self._steps = Steps(policy.signal)
        if self._steps and (left or not policy.force):
            self._steps.signal(sruns)
        self._companion.signalled(self._job, left)
        return to_last_tenth if to_last_tenth > 0 else SLICE

    def _tell_wrappers(self) -> None:
        if processes := self._core.possible_wrappers():
            self._launchers = self._launchers or programs.launcher_patterns(
                [*self._policy.launchers, *_site_launchers()]
            )
            _native.load_cmdlines(processes)
            for process in processes:
                self._core.add(process, programs.wrapper_role(process, self._launchers), Origin.FOUND)

    def _forced(self) -> None:
        if not self._policy.force:
            return
        deadline = self._deadline("forced", self._policy.kill_wait)
        self._companion.force()
        if not self._clear:
            info("forced: SIGKILL to what is left")
            self._dumping |= _dumping_core([it.process for it in self._job.members() if it.alive])
            self._clear = self._repeat(self._kill, "forced")
        if self._companion.wait(deadline) and self._job.look():  # Its work may have started more.
            self._clear = self._repeat(self._kill, "forced")

    def _kill(self) -> None:
        freezing = Deadline(SETTLE)
        try:
            while self._core.freeze() and freezing.left:
                self._job.look()
        finally:  # A Ctrl-C must not leave them frozen.
            self._core.kill(Group.WORKERS, self._deadlines["forced"].left)

    def _let_cleaners_finish(self) -> None:
        """While a member survives, its tracker stays too, and cleans up after it later."""
        self._job.spare_guardians_on_duty()
        if not self._clear or self._core.wait(Group.CLEANERS, 0):
            return
        self._deadline("cleaners", LINGER)
        if not self._repeat(lambda: None, "cleaners", Group.CLEANERS) and self._policy.force:
            self._deadline("cleaners killed", 1)
            self._repeat(lambda: self._core.kill(Group.CLEANERS, 0), "cleaners killed", Group.CLEANERS)

    def _abandon(self, cut_short_by: BaseException | None) -> Report:
        report = build_report(
            self._job,
            self._policy.signal,
            self._companion.name_of,
            self._companion.was_timed_out,
            dumping=self._dumping,
            forced="forced" in self._deadlines,
            cut_short_by=cut_short_by,
        )
        for process, reason in self._job.spared.items():
            info(f"spared {label(process)}: {reason.text}")
        self._core.end()
        if self._steps:
            self._steps.give_up()
        self._companion.conclude(report)
        return report

    def _deadline(self, step: str, seconds: float) -> Deadline:
        return self._deadlines.setdefault(step, Deadline(seconds))

    def _repeat(self, act: Callable[[], float | None], step: str, group: Group = Group.WORKERS) -> bool:
        """Acts and waits until a look finds no member, and says whether that came about in the step's time."""
        overdue = False
        while True:
            sleep = min(SLICE, act() or SLICE)
            deadline = self._deadlines[step]
            if overdue and not deadline.left:
                return False
            gone = self._core.wait(group, min(sleep, deadline.left))
            overdue = not deadline.left
            if (gone or overdue or self._job.stale) and not self._job.look() and gone:
                return True


def stop_all(ladders: Sequence[Ladder]) -> list[Report]:
    """Runs ladders side by side. They keep their own deadlines."""
    calls = [Call("ladder", ladder.run) for ladder in ladders[1:]]
    reports = [ladder.run() for ladder in ladders[:1]]
    for call in calls:
        while not call.wait(60):
            pass
    return reports + [call.outcome(0) for call in calls]


def _site_launchers() -> list[str]:
    """A mistake in a settings file must not keep a job from being stopped."""
    try:
        return settings.load().launchers
    except (ValueError, OSError) as error:
        warn(f"going on without the settings: {error}")
        return []


def _dumping_core(processes: list[Process]) -> set[int]:
    """The pids of those that are writing a core file, which SIGKILL will cut short."""
    statuses = _native.contents(processes, "status")
    return {it.pid for it, status in zip(processes, statuses, strict=True) if "CoreDumping:\t1" in status}
