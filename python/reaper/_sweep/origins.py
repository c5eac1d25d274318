"""Which Slurm job a process belongs to."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cached_property

from .. import _native
from .._base.process import caller
from .._native import Process
from .kin import Kin

# Since Slurm 26.05 a job's cgroup is named by an opaque id instead of its number.
_JOB_CGROUP = r"(?m)slurm.*?/(?:job_(\d+)|(s[0-9A-Z]{13}))(?:/|$)"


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


def job_number(text: str | None) -> str | None:
    """In the form in which jobs are compared, if it is a number."""
    return (text.lstrip("0") or "0") if text and text.isascii() and text.isdecimal() else None


def _job_of_stepd(process: Process) -> str | None:
    title = process.comm == "slurmstepd" and re.match(r"slurmstepd: \[(\d+)", " ".join(process.cmdline))
    return title[1] if title else None


def _job_cgroups(processes: Sequence[Process]) -> list[re.Match[str] | None]:
    texts = _native.contents(processes, "cgroup")
    return [re.search(_JOB_CGROUP, text) if "slurm" in text else None for text in texts]


class Origins:
    """Goes by a slurmstepd above the process, then its cgroup, then its environment or its parent's."""

    def __init__(self, kin: Kin) -> None:
        self._kin = kin
        self._origins: dict[Process, Origin] = {}
        in_cgroup = self._cgroup_jobs([caller()])[0]
        self.jobs_are_confined = bool(in_cgroup)
        """This cluster keeps its jobs in cgroups, which nothing can leave."""
        in_epilog = os.environ.get("SLURM_SCRIPT_CONTEXT") == "epilog_slurmd"  # It runs after its job.
        self.own_job = None if in_epilog else in_cgroup or job_number(os.environ.get("SLURM_JOB_ID"))

    def load(self, processes: Sequence[Process]) -> None:
        new = self._kin.with_ancestors(processes, without=self._origins)
        environments = _native.variables(new, ("SLURM_JOB_ID", "SLURM_SCRIPT_CONTEXT", "PATH"))
        for process, confined, values in zip(new, self._cgroup_jobs(new), environments, strict=True):
            self._origins[process] = self._deduce(process, confined, values or (None, None, None))

    def recover(self, processes: Sequence[Process]) -> None:
        """Looks for the job of retitled processes in their memory."""
        for process, job in zip(processes, _native.recover_number(processes, "SLURM_JOB_ID"), strict=True):
            if job:
                self._origins[process] = Origin(job)

    def __getitem__(self, process: Process) -> Origin:
        if process not in self._origins:
            self.load([process])
        return self._origins[process]

    def _deduce(self, process: Process, cgroup_job: str | None, variables: Sequence[str | None]) -> Origin:
        job, context, path = variables
        parent = self._kin.parent(process)
        inherited = self._origins.get(parent) if parent else None
        if context and context.endswith("_slurmd"):
            return Origin(job, hook=True)
        if step := _job_of_stepd(process):
            return Origin(step, in_step=True)
        if inherited and inherited.in_step:
            return inherited
        if job := cgroup_job or job_number(job):
            return Origin(job)
        if inherited and (inherited.job or not self._kin.is_adopted(process)):
            return inherited if inherited.job or not path else Origin()
        return Origin(known=bool(path))

    def _cgroup_jobs(self, processes: Sequence[Process]) -> list[str | None]:
        return [found and (found[1] or self._opaque_ids.get(found[2])) for found in _job_cgroups(processes)]

    @cached_property
    def _opaque_ids(self) -> dict[str, str | None]:
        """A job's slurmstepd is in its cgroup, and has the number in its title."""
        steps = _native.scan(_native.Patterns(["^slurmstepd$"]))
        cgroups = zip(map(_job_of_stepd, steps), _job_cgroups(steps), strict=True)
        return {found[2]: job for job, found in cgroups if job and found}
