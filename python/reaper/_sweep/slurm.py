"""Asks Slurm which jobs are live, and when the others ended.

Each question is about one job or one user: asked about more, squeue downloads every job of the cluster.
"""

from __future__ import annotations

import os
import re
import time
from functools import cached_property

from .. import _native
from .._base import slurm
from .._base.deadline import Deadline
from .._base.process import lookup

_ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
_ALL_QUESTIONS_TIME = 10.0


class NoAnswer(Exception):
    """Slurm cannot be asked, or its answer cannot be believed. The text says why."""


class SlurmJob:
    """A row of squeue's. A time that Slurm does not have is None."""

    def __init__(self, id: str, state: str, start: str, end: str) -> None:
        self.id = id
        self.state = state
        self.start = float(start) if start.isdecimal() else None
        self.end = float(end) if end.isdecimal() else None


def _begun(jobs: list[SlurmJob]) -> list[SlurmJob]:
    return [job for job in jobs if job.state not in (*_ENDED, "PENDING")]


class Controller:
    """Asks as little as it can, and after one failure no more."""

    def __init__(self) -> None:
        self._trouble: str | None = None
        self._time_spent = 0.0
        self._jobs: dict[str, SlurmJob | None] = {}
        self._ends: dict[str, float | None] = {}
        self._lacks_accounts = False
        self._jobs_here: dict[int, list[SlurmJob]] = {}

    @cached_property
    def folder(self) -> str | None:
        return slurm.find_commands()

    def job(self, id: str, uid: int) -> SlurmJob | None:
        """None if the controller has forgotten it, which it does some minutes after the end. `uid` runs in it."""
        if id not in self._jobs:
            if len(id) > 10 or not 0 < int(id) < 1 << 31:
                raise NoAnswer("that is no job id")
            rows = self._squeue("-j", id, no_such="Invalid job id specified") or []
            self._jobs[id] = next((row for row in rows if row.id == id), None)
        if not self._jobs[id]:
            self._refuse_if_private(uid)
        return self._jobs[id]

    def is_live(self, job: SlurmJob) -> bool:
        if job.state == "COMPLETING" and job.end is not None:
            return time.time() - job.end <= self._kill_wait
        return job.state not in _ENDED

    def end_in_accounts(self, id: str) -> float | None:
        """For a job that the controller has forgotten. Not every cluster keeps accounts."""
        if id not in self._ends:
            took = Deadline(0)
            try:
                lines = (
                    []
                    if self._lacks_accounts
                    else slurm.ask(self.folder, "sacct", "-nPX", "-o", "End", "-j", id)
                )
            except OSError:
                lines, self._lacks_accounts = [], True
            self._time_spent += took.elapsed
            self._ends[id] = float(lines[-1]) if lines and lines[-1].isdecimal() else None
        return self._ends[id]

    def jobs_here(self, uid: int) -> list[SlurmJob]:
        """A user's jobs that may be on this node. If Slurm knows it by yet another name, those are all of them."""
        if uid not in self._jobs_here:
            here = self.ask_for_jobs_here(uid)
            self._jobs_here[uid] = _begun(self._squeue("-u", str(uid)) or []) if here is None else here
        return self._jobs_here[uid]

    def ask_for_jobs_here(self, uid: int) -> list[SlurmJob] | None:
        """Those that have begun on this node and have not ended. None if Slurm does not know the node."""
        self._refuse_if_private(uid)
        nodes = ",".join(sorted(self.node_names))
        rows = self._squeue("-u", str(uid), "-w", nodes, no_such="Invalid node name")
        return None if rows is None else _begun(rows)

    @cached_property
    def node_names(self) -> set[str]:
        """What Slurm calls this host, which may serve as several nodes. It is empty on one that runs no jobs."""
        daemons = [it for it in _native.scan([_native.Patterns(["^slurmd$"])], 0) if it.comm == "slurmd"]
        named = {found[1] for it in daemons if (found := re.search(r" -N ?(\S+)", " ".join(it.cmdline)))}
        if name := os.environ.get("SLURMD_NODENAME"):
            named.add(name)
        if named or (not daemons and lookup(1)):  # Where /proc hides PID 1, it hides slurmd.
            return named
        try:
            return set(" ".join(slurm.ask(self.folder, "scontrol", "show", "aliases")).split())
        except OSError:
            return {os.uname().nodename.partition(".")[0]}

    def _refuse_if_private(self, uid: int) -> None:
        hides_jobs = uid != os.geteuid() != 0 and re.search(
            r"(?m)^PrivateData *=.*\bjobs\b", self._configuration
        )
        if hides_jobs:
            raise NoAnswer("Slurm shows no other user's jobs here")

    @cached_property
    def _configuration(self) -> str:
        return "\n".join(self._ask("scontrol", "show", "config") or ())

    @cached_property
    def _kill_wait(self) -> float:
        found = re.search(r"(?m)^KillWait *= *(\d+)", self._configuration)
        return float(found[1]) if found else float("inf")

    def _squeue(self, *narrowing: str, no_such: str | None = None) -> list[SlurmJob] | None:
        """None after the error `no_such`."""
        lines = self._ask("squeue", "-h", "-a", "-t", "all", "-o", "%A|%T|%S|%e", *narrowing, no_such=no_such)
        rows = [line.split("|") for line in lines or ()]
        if any(len(row) != 4 for row in rows):
            self._trouble = "squeue's answer cannot be read"
            raise NoAnswer(self._trouble)
        return None if lines is None else [SlurmJob(*row) for row in rows]

    def _ask(self, program: str, *arguments: str, no_such: str | None = None) -> list[str] | None:
        if self._time_spent > _ALL_QUESTIONS_TIME:
            self._trouble = self._trouble or "there were too many jobs to ask about"
        if not self._trouble:
            took = Deadline(0)
            try:
                return slurm.ask(self.folder, program, *arguments)
            except OSError as error:
                if no_such and no_such in str(error):
                    return None
                self._trouble = str(error)
            finally:
                self._time_spent += took.elapsed
        raise NoAnswer(self._trouble)
