"""The rules for sparing: every reason for which a sweep leaves a process that it would otherwise take."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from .. import _native, _roles
from .._native import Process
from .._pipeline import Pipes
from .._targets import is_running
from .._text import label
from . import slurm
from .kin import Kin
from .request import Request

_SWEEP_TEXT = re.compile(r"""(?:^|[ /'"]|-m)reaper['"]? +['"]?sweep\b""")


def carries_a_sweep(process: Process) -> bool:
    return bool(_SWEEP_TEXT.search(" ".join(process.cmdline)))


class Sparing:
    def __init__(self, request: Request, controller: slurm.Controller) -> None:
        self.kin = Kin()
        self.origins = slurm.Origins(self.kin)
        self.lineage = _native.lineage()
        self.protected: dict[Process, str] = {}
        """What the Reapers whose work this sweep finishes would have spared."""
        self._request = request
        self._controller = controller
        self._own_job, self._jobs_are_confined = slurm.own_job()
        self._excluders: dict[Process, Process | None] = {}

    def of_suspects(self, processes: Sequence[Process]) -> list[str | None]:
        """For processes that were selected in their own right, rather than with a tree."""
        older_than, job = self._request.older_than, self._request.job
        reasons = self.of_members(processes)
        for at, process in enumerate(processes):
            if older_than is not None and process._age < older_than:
                reasons[at] = reasons[at] or "younger than --older-than"
            if job and not reasons[at] and self.origins[process].job != job:
                reasons[at] = f"not in Slurm job {job}"
        return reasons

    def of_members(self, processes: Sequence[Process]) -> list[str | None]:
        self._find_excluders(processes)
        reasons = {process: self._always(process) or self._narrowed(process) for process in processes}
        rest = [process for process, reason in reasons.items() if not reason]
        self._load_jobs(rest)
        return [reasons[process] or self._in_live_job(process) for process in processes]

    def _always(self, process: Process) -> str | None:
        if process.pid == 1:
            return "the init process"
        if process in self.lineage:
            return "an ancestor of this sweep"
        if carries_a_sweep(process):
            return "a sweep, or a command that carries one"
        if process.sid == self.lineage[0].sid and process in self._pipeline:
            return "in this sweep's pipeline"
        if process.comm == "slurm_script":
            return "a Slurm batch script"
        if (owner := _roles.guarded_owner(process)) and (is_running(owner) or self._request.has_selector):
            return "a guardian, which exits by itself"
        if process == _roles.own_forkserver() or (
            process.ppid == self.lineage[0].pid and _roles.is_tracker(process)
        ):
            return "a helper of the caller"
        return self.protected.get(process) or _roles.service(process)

    def _narrowed(self, process: Process) -> str | None:
        if self._request.uid not in (None, process.uid):
            return f"it belongs to user {process.uid}"
        if self._request.exclude and process._wedged:
            return "its command line cannot be read, so --exclude may mean it"
        if excluder := self._excluders.get(process):
            return "excluded" if excluder == process else f"under {label(excluder)}, which is excluded"
        return None

    def _in_live_job(self, process: Process) -> str | None:
        origin, request = self.origins[process], self._request
        if origin.hook:
            return "started by a Slurm Prolog or Epilog"
        if origin.job and origin.job == request.job:
            return None
        if origin.job and request.job:
            return f"not in Slurm job {request.job}"
        if origin.job and origin.job == self._own_job:
            return f"in this sweep's own Slurm job; --job {origin.job} takes it"
        if origin.in_step:
            return f"Slurm job {origin.job} is running here; --job {origin.job} takes it"
        if request.exclusive or request.job:
            return None
        if origin.job:
            return self._controller.why_live(origin.job)
        if self._is_untraceable(process) and not self.kin.is_stray_worker(process):
            return self._controller.why_maybe_live(process)
        return None

    def _is_untraceable(self, process: Process) -> bool:
        origin = self.origins[process]
        return not origin.known and not self._jobs_are_confined and bool(self._controller.folder)

    def _load_jobs(self, processes: list[Process]) -> None:
        self.origins.load(processes)
        # What is recovered could be any text of that form, so it may spare but never select.
        lost = [] if self._request.job and not self._request.has_selector else processes
        lost = list(filter(self._is_untraceable, lost))
        for process, job in zip(lost, _native.recover_number(lost, "SLURM_JOB_ID"), strict=True):
            if job:
                self.origins.settle(process, job)
        if not (self._request.exclusive or self._request.job):
            origins = [self.origins[process] for process in processes]
            asked = {origin.job for origin in origins if origin.job and not (origin.in_step or origin.hook)}
            self._controller.load(asked - {self._own_job})

    def _find_excluders(self, processes: Sequence[Process]) -> None:
        """Excluding a process covers its subtree. The text of the sweep itself excludes nothing."""
        new = self.kin.with_ancestors(processes, without=self._excluders) if self._request.exclude else []
        _native.load_cmdlines(new)
        for process in new:
            comm_only = process in self.lineage or carries_a_sweep(process)
            matches = process != self.lineage[0] and self._request.excluded.matching(process, comm_only)
            parent = self.kin.parent(process)
            self._excluders[process] = process if matches else self._excluders.get(parent) if parent else None

    @cached_property
    def _pipeline(self) -> set[Process]:
        session = self.lineage[0].sid
        ours = [process for process in self.lineage if process.sid == session]
        pipes = Pipes(_native.select(session=session))
        return pipes.downstream(ours) | pipes.upstream(ours)
