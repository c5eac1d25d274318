"""Asks Slurm's controller whether jobs are still live."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from functools import cached_property

from .. import _native
from .._base.process import lookup
from .._native import Process
from .reasons import Doubt, Hint

_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_CONTROLLER_TIME = 3.0
_USUAL_FOLDERS = ("/usr/bin", "/usr/local/bin", "/opt/slurm/bin")
_PASSED_ON = ("LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
"""Others, such as SQUEUE_STATES, could hide a live job."""


def _doubt(text: str) -> Doubt:
    return Doubt(f"{text}; --exclusive takes it")


class Controller:
    """Asks as little as it can, and after one failure no more."""

    def __init__(self) -> None:
        self._trouble: str | None = None
        self._states: dict[str, str | None] = {}
        """None for a job that has ended."""
        self._oldest: dict[int, tuple[float, str] | None] = {}

    @cached_property
    def folder(self) -> str | None:
        """Where Slurm's commands are, if this node has them."""
        folders = (*filter(os.path.isabs, os.get_exec_path()), *_USUAL_FOLDERS)
        return next((folder for folder in folders if os.access(f"{folder}/squeue", os.X_OK)), None)

    def load(self, jobs: Iterable[str]) -> None:
        # One number that squeue cannot read would fail the question for all.
        readable = [job for job in jobs if len(job) < 11 and 0 < int(job) < 1 << 31]
        new = sorted(job for job in readable if job not in self._states)
        # Asked about a single job, the controller treats one that it has forgotten as an error.
        forgotten = "Invalid job id specified" if len(new) == 1 else None
        if new and (live := self._live_jobs("-j", ",".join(new), no_such=forgotten)) is not None:
            self._states.update(dict.fromkeys(new))
            self._states.update({job: state for job, state, _ in live})

    def why_live(self, job: str) -> str | None:
        """None if the job has ended."""
        self.load([job])
        if job not in self._states:
            cause = self._trouble or "that is no job id"
            return _doubt(f"cannot tell whether Slurm job {job} has ended ({cause})")
        state = self._states[job]
        return state and Hint(f"Slurm job {job} is {state.lower()}; --job {job} takes it")

    def why_maybe_live(self, process: Process) -> str | None:
        """For a process that shows no job: None if its user has no live job here that is older than it."""
        if process.uid not in self._oldest:
            user = ("-u", str(process.uid))
            node = os.environ.get("SLURMD_NODENAME")
            if not node and not self._may_be_compute_node:
                return None
            # Slurm may know this node by another name than its own; then all of the user's jobs count.
            here = ("-w", node or "localhost")
            live = self._live_jobs(*user, *here, no_such="Invalid node name", instead=user)
            if live is None:
                return _doubt(f"it shows no job, and Slurm cannot be asked ({self._trouble})")
            starts = ((float(start), job) for job, _, start in live if start.isdecimal())
            self._oldest[process.uid] = min(starts, default=None)
        oldest = self._oldest[process.uid]
        if oldest and oldest[0] <= process.start_time:
            return _doubt(f"it shows no Slurm job, but could be from live job {oldest[1]}")
        return None

    @cached_property
    def _may_be_compute_node(self) -> bool:
        """A workstation may have Slurm's commands too. Where /proc hides PID 1, it hides slurmd."""
        daemons = _native.Patterns(["^slurm(?:d|stepd)$"])
        return not lookup(1) or any(map(daemons.matching, _native.scan(daemons)))

    def _live_jobs(
        self, *narrowing: str, no_such: str | None = None, instead: tuple[str, ...] = ()
    ) -> list[list[str]] | None:
        """The id, state and start of each. After the error `no_such`, it asks `instead`, or finds none."""
        lines = self._ask("squeue", "-h", "-a", "-t", "all", "-o", "%A|%T|%S|%e", *narrowing)
        if lines is None:
            if not (no_such and self._trouble and no_such in self._trouble):
                return None
            self._trouble = None
            return self._live_jobs(*instead) if instead else []
        rows = [line.strip().split("|") for line in lines if line.strip() and not line.startswith("squeue:")]
        if any(len(row) != 4 for row in rows):
            self._trouble = "squeue's answer cannot be read"
            return None
        return [[job, state, start] for job, state, start, end in rows if not self._is_over(state, end)]

    def _is_over(self, state: str, end: str) -> bool:
        if state == "COMPLETING" and end.isdecimal():
            return time.time() - int(end) > self._kill_wait
        return state in _ENDED.split()

    @cached_property
    def _kill_wait(self) -> float:
        settings = "\n".join(self._ask("scontrol", "show", "config") or ())
        found = re.search(r"^KillWait *= *(\d+)", settings, re.MULTILINE)
        return float(found[1]) if found else float("inf")

    def _ask(self, program: str, *arguments: str) -> list[str] | None:
        from .isolated import run

        if not self.folder:
            self._trouble = "there is no squeue"
        if self._trouble:
            return None
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        environment.update(SLURM_TIME_FORMAT="%s", PATH=os.defpath)
        try:
            status, printed = run([f"{self.folder}/{program}", *arguments], environment, _CONTROLLER_TIME)
        except OSError as error:
            self._trouble = f"{program}: {error}"
            return None
        lines = os.fsdecode(printed).strip().splitlines()
        if status != 0:
            self._trouble = f"{program} failed: {lines[-1] if lines else status}"
        return None if self._trouble else lines
