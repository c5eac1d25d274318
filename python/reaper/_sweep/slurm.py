"""Which Slurm job a process belongs to, and whether that job is still live."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from functools import cached_property

from .. import _native
from .._native import Process
from .._targets import lookup
from .kin import Kin

_ENDED = frozenset(
    (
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
)
_CONTROLLER_TIME = 3.0
_USUAL_FOLDERS = ("/usr/bin", "/usr/local/bin", "/opt/slurm/bin")
_PASSED_ON = ("LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
"""Others, such as SQUEUE_STATES, could hide a live job."""


class Origin:
    """Where a process comes from. With no `job` and not `known`, it has lost all trace of that."""

    def __init__(
        self, job: str | None = None, *, known: bool = True, in_step: bool = False, hook: bool = False
    ) -> None:
        self.job = job
        self.known = known
        self.in_step = in_step
        """It descends from a running slurmstepd."""
        self.hook = hook
        """It is a Prolog or an Epilog, or was started by one."""


def _cgroup_job(process: Process) -> str | None:
    found = re.search(r"slurm.*?/job_(\d+)(?:/|$)", process._read("cgroup"), re.MULTILINE)
    return found[1] if found else None


class Origins:
    """Goes by a slurmstepd above the process, then its cgroup, then its environment or its parent's."""

    def __init__(self, kin: Kin) -> None:
        self._kin = kin
        self._origins: dict[Process, Origin] = {}

    def load(self, processes: Sequence[Process]) -> None:
        new = self._kin.with_ancestors(processes, without=self._origins)
        environments = _native.variables(new, ("SLURM_JOB_ID", "SLURM_SCRIPT_CONTEXT", "PATH"))
        for process, values in zip(new, environments, strict=True):
            self._origins[process] = self._deduce(process, *(values or (None, None, None)))

    def __getitem__(self, process: Process) -> Origin:
        if process not in self._origins:
            self.load([process])
        return self._origins[process]

    def settle(self, process: Process, job: str) -> None:
        self._origins[process] = Origin(job)

    def _deduce(self, process: Process, job: str | None, context: str | None, path: str | None) -> Origin:
        parent = self._kin.parent(process)
        inherited = self._origins.get(parent) if parent else None
        if context and context.endswith("_slurmd"):
            return Origin(job, hook=True)
        if process.comm == "slurmstepd" and (
            title := re.match(r"slurmstepd: \[(\d+)", " ".join(process.cmdline))
        ):
            return Origin(title[1], in_step=True)
        if inherited and inherited.in_step:
            return inherited
        if job := _cgroup_job(process) or (job if job and job.isdecimal() else None):
            return Origin(job)
        if inherited and (inherited.job or not self._kin.is_adopted(process)):
            return inherited if inherited.job or not path else Origin()
        return Origin(known=bool(path))


class Controller:
    """Asks as little as it can, and after one failure no more."""

    def __init__(self) -> None:
        self.trouble: str | None = None
        """Why it cannot be asked."""
        self._jobs: dict[str, str | None] = {}
        self._oldest: dict[int, tuple[float, str] | None] = {}

    @cached_property
    def folder(self) -> str | None:
        """Where Slurm's commands are, if this node has them."""
        folders = (*filter(os.path.isabs, os.get_exec_path()), *_USUAL_FOLDERS)
        return next((folder for folder in folders if os.access(f"{folder}/squeue", os.X_OK)), None)

    def _ask(self, program: str, *arguments: str, means_none: str | None = None) -> list[str] | None:
        from .isolated import run

        if not self.folder:
            self.trouble = "there is no squeue"
        if self.trouble:
            return None
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        environment.update(SLURM_TIME_FORMAT="%s", PATH=os.defpath)
        try:
            status, printed = run([f"{self.folder}/{program}", *arguments], environment, _CONTROLLER_TIME)
        except OSError as error:
            self.trouble = f"{program}: {error}"
            return None
        lines = os.fsdecode(printed).splitlines()
        if status == 0:
            return lines
        if means_none and any(means_none in line for line in lines):
            return []
        self.trouble = f"{program} failed: {lines[-1] if lines else status}"
        return None

    def _squeue(self, *arguments: str, means_none: str) -> list[list[str]] | None:
        """Rows of id, state, start and end."""
        lines = self._ask(
            "squeue", "-h", "-a", "-t", "all", "-o", "%A|%T|%S|%e", *arguments, means_none=means_none
        )
        if lines is None:
            return None
        rows = [line.strip().split("|") for line in lines if line.strip() and not line.startswith("squeue:")]
        if any(len(row) != 4 for row in rows):
            self.trouble = "squeue's answer cannot be read"
            return None
        return rows

    @cached_property
    def _kill_wait(self) -> float:
        found = re.search(
            r"^KillWait *= *(\d+)", "\n".join(self._ask("scontrol", "show", "config") or ()), re.MULTILINE
        )
        return float(found[1]) if found else float("inf")

    def _is_over(self, state: str, end: str) -> bool:
        return state in _ENDED or (
            state == "COMPLETING" and end.isdecimal() and time.time() - int(end) > self._kill_wait
        )

    def load(self, jobs: set[str]) -> None:
        if new := sorted(jobs - self._jobs.keys()):
            rows = self._squeue("-j", ",".join(new), means_none="Invalid job id")
            if rows is not None:
                self._jobs.update(dict.fromkeys(new))
                self._jobs.update(
                    {job: state for job, state, _, end in rows if not self._is_over(state, end)}
                )

    def why_live(self, job: str) -> str | None:
        """None if the job has ended."""
        self.load({job})
        if job not in self._jobs:
            return f"cannot tell whether Slurm job {job} has ended ({self.trouble}); --exclusive takes it"
        state = self._jobs[job]
        return state and f"Slurm job {job} is {state.lower()}; --job {job} takes it"

    @cached_property
    def _may_be_compute_node(self) -> bool:
        """A workstation may have Slurm's commands too. Where /proc hides PID 1, it hides slurmd."""
        daemons = _native.Patterns(["^slurm(?:d|stepd)$"])
        return not lookup(1) or any(map(daemons.matching, _native.scan(daemons)))

    def why_maybe_live(self, process: Process) -> str | None:
        """For a process that shows no job: None if its user has no live job here that is older than it."""
        uid = process.uid
        if uid not in self._oldest:
            node = os.environ.get("SLURMD_NODENAME", "localhost")
            rows = self._squeue("-u", str(uid), "-w", node, means_none="Invalid node name")
            if rows is None:
                doubt = (
                    f"it shows no Slurm job, and Slurm cannot be asked ({self.trouble}); --exclusive takes it"
                )
                return doubt if self._may_be_compute_node else None
            live = [row for row in rows if row[2].isdecimal() and not self._is_over(row[1], row[3])]
            self._oldest[uid] = min(((float(start), job) for job, _, start, _ in live), default=None)
        oldest = self._oldest[uid]
        if oldest and oldest[0] <= process.start_time:
            return f"it shows no Slurm job, but could be from live job {oldest[1]}; --exclusive takes it"
        return None


def own_job() -> tuple[str | None, bool]:
    """The caller's job, and whether this cluster keeps its jobs in cgroups, which nothing can leave."""
    in_cgroup = _cgroup_job(Process(os.getpid()))
    return in_cgroup or os.environ.get("SLURM_JOB_ID"), bool(in_cgroup)
