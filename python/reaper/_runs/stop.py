"""Stops a run: finds what it stands for, runs the ladder, and removes its state files once it has gone."""

from __future__ import annotations

import os

from .. import _native
from .._base.deadline import Deadline
from .._base.log import cause, label, signal_name, some
from .._base.process import recall
from .._base.report import Entry, Report
from .._job.ladder import Companion, Ladder
from .._native import Fate, Role, Sender

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .._job.job import Job
    from .._job.policy import Policy
    from .._native import Member, Process
    from .run_record import Run
    from .state import StateFiles
    from .target import Target

_SUPERVISOR_TIME = 1.0
_FIRST_CHECK, _LATER_CHECKS = 0.05, 1.0


class Stopped:
    """How a `stop` ended."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.interrupted = False
        self.removed_files = False
        self.exit_status: int | None = None
        """The command's `returncode`, where that is known."""
        self.doubtful: list[Process] = []
        """Survivors that were only named."""
        self.waiting: list[Member] = []
        """Survivors that have not had the signal."""


class _Commentary(Companion):
    """Says at once if the signal is ignored, and lets the command show its progress."""

    def __init__(
        self, signal: int, note: Callable[[str], None], progress: Callable[[Job, float], None]
    ) -> None:
        self._signal = signal
        self._note = note
        self._progress = progress
        self._next_check: Deadline | None = None
        self._told = False

    def signalled(self, job: Job, time_left: float) -> None:
        self._next_check = self._next_check or Deadline(_FIRST_CHECK)
        if not self._told and not (self._next_check.left and time_left):
            self._next_check = Deadline(_LATER_CHECKS)
            if deaf := [label(it.process) for it in job.members() if self._is_deaf(it)]:
                self._told = True
                name = signal_name(self._signal)
                self._note(f"{name} is ignored by {some(deaf)}: try another --signal, or --force")
        self._progress(job, time_left)

    def _is_deaf(self, member: Member) -> bool:
        """Not a worker that still waits for its trainer, nor a trainer that ignores a second signal as it saves."""
        has_had_it = member.alive and member.fate in (Fate.SIGNALLED, Fate.SIGNALLED_ELSEWHERE)
        return has_had_it and not member.catches and _native.ignores(member.process, self._signal)


def stop(
    target: Target, policy: Policy, note: Callable[[str], None], progress: Callable[[Job, float], None]
) -> Stopped:
    """A Ctrl-C ends the waiting, and kills nothing."""
    for text in target.notes:
        note(text)
    job, commentary = target.job(), _Commentary(policy.signal, note, progress)
    ladder = Ladder(job, policy, commentary, sender=Sender.STOP_COMMAND, id=target.ladder_id)
    try:
        stopped = Stopped(ladder.run())
    except KeyboardInterrupt:
        if not ladder.report:
            raise
        stopped = Stopped(ladder.report)
        stopped.interrupted = True
    if stopped.report.abandoned:
        unsignalled = (it for it in job.members() if it.fate in (Fate.UNTOUCHED, Fate.LATE))
        stopped.waiting = [it for it in unsignalled if it.alive and it.role != Role.CLEANER]
    # The tree, or the tag of an earlier `stop`, has vouched for those that turned out to be members.
    stopped.doubtful = [each for each in target.doubtful if not job.includes(each) and each.is_alive()]
    stopped.report.abandoned += [
        Entry(each.comm, each.pid, target.doubtful[each]) for each in stopped.doubtful
    ]
    return stopped


def conclude(stopped: Stopped, files: StateFiles, run: Run, note: Callable[[str], None]) -> None:
    """Learns the command's exit status from `run`, and removes the state files if nothing is left."""
    report = stopped.report
    ended = not report.abandoned
    if ended and run.may_be_foreign and not (report.graceful or report.forced):
        note(
            "its state files stay: they are on shared storage and name no host, so it may run on another node"
        )
        return
    if (
        ended
        and not run.before_this_boot
        and (supervisor := recall(run.supervisor))
        and supervisor.pid != os.getpid()
    ):
        _native.wait_for(supervisor, _SUPERVISOR_TIME)
    try:
        stopped.exit_status = files.exit_status()
        if ended:
            with files.locked():
                files.remove()
            stopped.removed_files = True
    except OSError as error:
        note(f"its state files stay: {cause(error)}")
