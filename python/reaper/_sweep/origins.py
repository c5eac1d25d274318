"""Where a process comes from: which Slurm job or systemd service, and how sure that is.

A job's id in an environment is inherited by anything: `salloc` gives it to a shell that is in no job,
and a tmux server to all its later windows. Only a step's own variables show that a step started it.
"""

from __future__ import annotations

import os
import re
from enum import Enum
from functools import cached_property

from .. import _native
from .._base.process import ParentCache, caller
from .._native import Process
from .request import job_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# Since Slurm 26.05 a job's cgroup is named by an opaque id instead of its number.
_JOB_CGROUP = r"(?m)slurm.*?/(?:job_(\d+)|(s[0-9A-Z]{13}))(?:/|$)"
_UNIT_CGROUP = r"(?m)^(?:0:|\d+:name=systemd):.*/([^/\n]+\.(?:service|scope))(?:/|$)"
_HOSTING_UNITS = r"(?:atd|cronie|crond?|getty|serial-getty|slurmd|sshd?|user)(?:@.*)?\.service"
"""What runs in these was started by people or by jobs, and is not the service's own."""
_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURMD_NODENAME",
    "SLURM_JOB_END_TIME",
    "SLURM_SCRIPT_CONTEXT",
    "PATH",
    "TMUX",
    "STY",
)


class Evidence(Enum):
    STEP = "it descends from a running slurmstepd"
    CGROUP = "it is in the job's cgroup"
    STEP_VARIABLES = "it has the environment of one of the job's tasks"
    HOOK = "it is a Prolog or an Epilog, or was started by one"
    ID_ONLY = "it has the job's id, and no more"
    NO_JOB = "its environment shows no job"
    NONE = "it has lost its environment"


class Origin:
    """A process's job, if it shows one, and the evidence for that."""

    def __init__(self, evidence: Evidence, job: str | None = None) -> None:
        self.evidence = evidence
        self.job = job
        self.node: str | None = None
        """Where its variables say that its task ran."""
        self.time_limit = float("inf")
        """When its variables say that the job would end at the latest."""
        self.multiplexer: str | None = None
        """Its TMUX or STY."""


def job_of_stepd(process: Process) -> str | None:
    title = process.comm == "slurmstepd" and re.match(r"slurmstepd: \[(\d+)", " ".join(process.cmdline))
    return title[1] if title else None


def showing_a_job(processes: Sequence[Process]) -> list[Process]:
    """A quick first sieve, which needs none of their ancestors."""
    environments, cgroups = (
        _native.variables(processes, _VARIABLES[:1]),
        _native.contents(processes, "cgroup"),
    )
    shown = zip(processes, environments, cgroups, strict=True)
    return [it for it, values, cgroup in shown if (values and values[0]) or _job_cgroup(cgroup)]


def _job_cgroup(cgroup: str) -> re.Match[str] | None:
    return re.search(_JOB_CGROUP, cgroup) if "slurm" in cgroup else None


class Origins:
    """Goes by a slurmstepd above a process, then its cgroup, then its environment or its parent's."""

    def __init__(self) -> None:
        self.parents = ParentCache()
        self._origins: dict[Process, Origin] = {}
        self._cgroups: dict[Process, str] = {}
        self._own_cgroup = _native.contents([caller()], "cgroup")[0]
        in_cgroup = self._cgroup_job(self._own_cgroup)
        self.jobs_are_confined = bool(in_cgroup)
        """This cluster keeps its jobs in cgroups, which nothing can leave."""
        context, job = (
            os.environ.get("SLURM_SCRIPT_CONTEXT"),
            in_cgroup or job_number(os.environ.get("SLURM_JOB_ID")),
        )
        self.in_slurm = bool(job or context)
        """The sweep is run from a job, a Prolog or an Epilog."""
        self.own_job = None if context == "epilog_slurmd" else job
        self.ended_job = job if context == "epilog_slurmd" else None
        """The one whose Epilog this is."""

    def load(self, processes: Sequence[Process]) -> None:
        new = self.parents.with_ancestors(processes, without=self._origins)
        environments, cgroups = _native.variables(new, _VARIABLES), _native.contents(new, "cgroup")
        for process, cgroup, values in zip(new, cgroups, environments, strict=True):
            self._cgroups[process] = cgroup
            self._origins[process] = self._deduce(
                process, self._cgroup_job(cgroup), values or [None] * len(_VARIABLES)
            )

    def __getitem__(self, process: Process) -> Origin:
        if process not in self._origins:
            self.load([process])
        return self._origins[process]

    def service_of(self, process: Process) -> str | None:
        """The systemd service that it runs in, unless the sweep runs there too."""
        if self[process].evidence in (Evidence.STEP, Evidence.CGROUP):
            return None
        found, own = (
            re.search(_UNIT_CGROUP, cgroup) for cgroup in (self._cgroups[process], self._own_cgroup)
        )
        is_other_service = found and found[1].endswith(".service") and not (own and own[1] == found[1])
        return found[1] if found and is_other_service and not re.fullmatch(_HOSTING_UNITS, found[1]) else None

    def _deduce(self, process: Process, cgroup_job: str | None, variables: Sequence[str | None]) -> Origin:
        number, node, time_limit, context, path, tmux, sty = variables
        parent = self.parents.parent(process)
        inherited = self._origins.get(parent) if parent else None
        if context and context.endswith("_slurmd"):
            return Origin(Evidence.HOOK, job_number(number))
        if step := job_of_stepd(process):
            return Origin(Evidence.STEP, step)
        if inherited and inherited.evidence == Evidence.STEP:
            return inherited
        if cgroup_job:
            return Origin(Evidence.CGROUP, cgroup_job)
        if job := job_number(number):
            origin = Origin(Evidence.STEP_VARIABLES if node else Evidence.ID_ONLY, job)
            origin.node, origin.multiplexer = node, tmux or sty
            origin.time_limit = float(job_number(time_limit) or "inf")
            return origin
        if inherited and not self.parents.is_under_init(process) and (inherited.job or not path):
            return inherited
        return Origin(Evidence.NO_JOB if path else Evidence.NONE)

    def _cgroup_job(self, cgroup: str) -> str | None:
        found = _job_cgroup(cgroup)
        return found and (found[1] or self._opaque_ids.get(found[2]))

    @cached_property
    def _opaque_ids(self) -> dict[str, str | None]:
        """A job's slurmstepd is in its cgroup, and has the number in its title."""
        steps = _native.scan([_native.Patterns(["^slurmstepd$"])])
        cgroups = zip(
            map(job_of_stepd, steps), map(_job_cgroup, _native.contents(steps, "cgroup")), strict=True
        )
        return {found[2]: job for job, found in cgroups if job and found}
