"""Signals the step that an `srun` runs. Signalled itself, srun would have its tasks killed at once."""

from __future__ import annotations

import os
import re
import signal

from .. import _native
from .._base import slurm
from .._base.deadline import Deadline
from .._base.log import label, signal_name, some, warn
from .._native import Process

_RETRY_TIME = 2.0
_STEP = re.compile(r"StepId=(\S+) .*?StartTime=(\d+) .*SrunHost:Pid=(\S+):(\d+)")


class Steps:
    """The steps that are due a signal. One that Slurm cannot be asked about, or has not begun, is tried again."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._waiting: list[Process] = []
        self._interrupted: set[Process] = set()
        self._next_try = Deadline(0)
        self.trouble: str | None = None

    def signal(self, sruns: list[Process]) -> None:
        """Takes the sruns whose turn has come since the last call."""
        self._waiting = [srun for srun in (*self._waiting, *sruns) if srun.is_alive()]
        if not self._waiting or (self._next_try.left and not sruns):
            return
        try:
            self._try()
            self.trouble = None
        except OSError as error:
            names = some(list(map(label, self._waiting)))
            trouble = (
                f"Slurm cannot be asked to send {signal_name(self._number)} to the tasks of {names} ({error})"
            )
            if not self.trouble:
                warn(f"{trouble}: waiting, since srun would turn the signal into SIGKILL")
            self.trouble = trouble
        self._next_try = Deadline(_RETRY_TIME)

    def give_up(self) -> None:
        """Lets a later ladder know that these have not had the signal."""
        for srun in self._waiting:
            _native.clear_tag(srun)

    def _try(self) -> None:
        if self._number in (signal.SIGUSR1, signal.SIGUSR2):  # These srun passes on as they are.
            while self._waiting:
                _native.send(self._waiting.pop(), self._number)
            return
        folder = slurm.find_commands() or os.path.dirname(_native.exe_of(self._waiting[0]) or "")
        # Asking about its own job spares the controller a list of every step, but --jobid may name another.
        jobs = {
            values[0] if values else None for values in _native.variables(self._waiting, ["SLURM_JOB_ID"])
        }
        job = jobs.pop() if len(jobs) == 1 else None
        try:
            steps = (
                _steps_of(self._waiting, slurm.ask(folder, "scontrol", "-o", "show", "step", job))
                if job
                else {}
            )
        except OSError as error:
            if "not found" not in str(error) and "Invalid job" not in str(error):
                raise
            steps = {}
        if set(steps.values()) != set(self._waiting):
            steps = _steps_of(self._waiting, slurm.ask(folder, "scontrol", "-o", "show", "step"))
        if steps:
            slurm.ask(folder, "scancel", f"--signal={self._number}", *steps)
        self._waiting = [srun for srun in self._waiting if srun not in steps.values()]
        for srun in set(self._waiting) - self._interrupted:
            # One INT makes an srun that is still queueing give up. One that has a step only prints its state.
            self._interrupted.add(srun)
            _native.send(srun, signal.SIGINT)


def _steps_of(sruns: list[Process], lines: list[str]) -> dict[str, Process]:
    """A step of an earlier holder of the pid is older than the srun. A minute allows for the clocks."""
    by_pid, host = {srun.pid: srun for srun in sruns}, os.uname().nodename.partition(".")[0]
    steps = {}
    for found in filter(None, map(_STEP.search, lines)):
        srun = by_pid.get(int(found[4]))
        is_local = srun and found[3].partition(".")[0] == host and f"UserId={srun.uid} " in found[0]
        if srun and is_local and int(found[2]) > srun.start_time - 60:
            steps[found[1]] = srun
    return steps
