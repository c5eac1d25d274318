"""What counts as proof that a process is left over. A likely sign is none."""

from __future__ import annotations

import os
import re
from functools import cached_property

from .._base.pipes import is_pipe
from .._base.process import is_init
from .._job import programs
from .._job.sparing import Doubt, Hint, Reason, server_of
from .._native import Patterns, Process, descriptors_of, exe_of
from .origins import Evidence, Origins
from .slurm import Controller, NoAnswer

_CHILD_ONLY = (
    r"(?i)^(?:vllm::(?:enginecor|worker|apiserver|dpcoordin)|sglang::(?:schedul|detoken|data_pa|tokeniz)"
    r"|sgl_diffusion::|pt_data_worker$)"
)
"""Workers that only ever run as children of their launcher. A comm is cut at 15 bytes."""
_IDLE_INITS = frozenset((*programs.SHELLS, "pause", "sleep", "tail"))
"""As a container's PID 1, these start no worker."""
_WHOLE_SECOND = 1.0
"""Slurm's times are rounded down."""


class Proof:
    """The tests, for one sweep."""

    def __init__(self, origins: Origins, controller: Controller) -> None:
        self._origins = origins
        self._parents = origins.parents
        self._controller = controller

    @cached_property
    def _child_only(self) -> Patterns:
        return Patterns([_CHILD_ONLY])

    def is_stray_worker(self, process: Process) -> bool:
        """Whether it only ever runs as its launcher's child, and that has died. A forkserver only stands in for it."""
        if not self._child_only.matching(process):
            return False
        parent = self._parents.parent(process)
        return self.has_lost_parent(parent if parent and _serves_forks(parent) else process)

    def has_lost_parent(self, process: Process) -> bool:
        """Whether the process that started it has died. A parent that is another program may just be a wrapper."""
        if process.sid == process.pid and self._origins.service_of(process):
            return False  # systemd started it.
        parent = self._parents.parent(process)
        if not parent:
            return process.ppid == 1  # /proc hides it, so it is another user's.
        # A child is born into its parent's session. A daemon that has left its children there is the same program.
        in_foreign_session = process.sid not in (process.pid, parent.sid)
        adopts = is_init(parent) or (
            parent.pid == 1 and (parent.comm in _IDLE_INITS or parent.uid != process.uid)
        )
        if not (adopts or in_foreign_session) or parent.comm.startswith("python") or parent.comm == "raylet":
            return False
        ours, theirs = ((exe_of(each) or "").removesuffix(" (deleted)") for each in (process, parent))
        if ours and ours == theirs:
            return False
        # A program that embeds Python still holds the other end of the pipe that multiprocessing gives a child.
        pipes = {end for fd, end in descriptors_of(process).items() if fd > 2 and is_pipe(end)}
        return adopts or pipes.isdisjoint(descriptors_of(parent).values())

    def why_not_of_its_job(self, process: Process, *, ask: bool) -> Reason | None:
        """None if it was started under a step of the job that it shows, on this node, while that job ran.

        Without `ask`, Slurm is not asked when the job ended.
        """
        origin = self._origins[process]
        if origin.evidence in (Evidence.STEP, Evidence.CGROUP):
            return None
        inherited = f"it has only inherited the id of Slurm job {origin.job}"
        if (
            origin.evidence != Evidence.STEP_VARIABLES
            or not origin.job
            or not self._is_this_node(origin.node)
        ):
            return Reason(f"{inherited}, and was not started by one of its steps on this node")
        if unit := self._origins.service_of(process):
            return Reason(f"{inherited}, and runs in the service {unit}")
        if origin.multiplexer and server_of(origin.multiplexer):
            return Reason(f"{inherited}, from a terminal multiplexer")
        if origin.job == self._origins.ended_job:
            return None  # This is its Epilog, so there has been no later work.
        end = self._end_of(origin.job, process.uid) if ask else None
        if end is None and origin.multiplexer:
            return Doubt(
                f"it may have the id of Slurm job {origin.job} from a multiplexer, and when that ended is not known"
            )
        if process.start_time > (origin.time_limit if end is None else end) + _WHOLE_SECOND:
            return Reason(f"{inherited}, and was started after that had ended")
        return None

    def why_live(self, job: str, uid: int) -> Reason | None:
        """None if the job has ended."""
        try:
            found = self._controller.job(job, uid)
            if found and self._controller.is_live(found):
                return Hint(f"Slurm job {job} is {found.state.lower()}; --job {job} takes it")
        except NoAnswer as trouble:
            return Doubt(f"cannot tell whether Slurm job {job} has ended ({trouble}); --exclusive takes it")
        return None

    def why_maybe_of_live_job(self, process: Process, *, counting_own: bool) -> Reason | None:
        """For a process that shows no job: None if its user has no live job here that is older than it."""
        origins = self._origins
        if not (origins.in_slurm or self._controller.folder) or not self._controller.node_names:
            return None
        try:
            for job in self._controller.jobs_here(process.uid):
                own = job.id == origins.own_job
                if (
                    job.id == origins.ended_job
                    or (own and not counting_own)
                    or not self._controller.is_live(job)
                ):
                    continue
                if job.start is not None and job.start + (_WHOLE_SECOND if own else 0) <= process.start_time:
                    return Doubt(
                        f"it shows no Slurm job, but could be from live job {job.id}; --exclusive takes it"
                    )
        except NoAnswer as trouble:
            return Doubt(f"it shows no job, and Slurm cannot be asked ({trouble}); --exclusive takes it")
        return None

    def _is_this_node(self, name: str | None) -> bool:
        host = os.uname().nodename
        return name in (host, host.partition(".")[0]) or name in self._controller.node_names

    def _end_of(self, job: str, uid: int) -> float | None:
        """Infinite for a job that is live."""
        try:
            found = self._controller.job(job, uid)
            if found:
                return float("inf") if self._controller.is_live(found) else found.end
        except NoAnswer:
            return None
        return self._controller.end_in_accounts(job)


def _serves_forks(process: Process) -> bool:
    """A trainer that a forkserver has started has the same command line, but has closed what that names."""
    named = programs.is_forkserver(process) and re.search(r"main\((\d+), (\d+)", " ".join(process.cmdline))
    if not named:
        return False
    listener, alive = (descriptors_of(process).get(int(number)) for number in named.groups())
    return bool(listener and alive and listener.startswith("socket:") and is_pipe(alive))


def stepd_is_here(job: str) -> bool:
    """Whether one of the job's steps runs on this node. Its socket shows that even where /proc hides it."""
    with open("/proc/net/unix", errors="replace") as table:
        return any(
            f"_{job}." in line.rpartition("/")[2] and line.rstrip()[-1].isdecimal()
            for line in table
            if "/" in line
        )
