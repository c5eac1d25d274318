"""The rules for sparing: every reason for which a sweep leaves a process that it would otherwise take."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from .. import _native
from .._base.log import label
from .._base.pipes import own_pipeline
from .._base.process import is_running
from .._job import programs as _roles
from .._native import Process
from .kin import Kin
from .origins import Origins
from .reasons import Doubt, Hint
from .request import Request
from .slurm import Controller

_SWEEP_TEXT = r"""(?:^|[ /'"]|-m)reaper['"]? +['"]?sweep\b"""


def carries_a_sweep(process: Process) -> bool:
    return bool(re.search(_SWEEP_TEXT, " ".join(process.cmdline)))


class Sparing:
    def __init__(self, request: Request, controller: Controller) -> None:
        self.kin = Kin()
        self.origins = Origins(self.kin)
        self.lineage = _native.lineage()
        self.protected: dict[Process, str] = {}
        """What the Reapers whose work this sweep finishes would have spared."""
        self._request = request
        self._controller = controller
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
        if carries_a_sweep(process) and not self._is_stray_subshell(process):
            return "a sweep, or a command that carries one"
        if process.sid == self.lineage[0].sid and process in self._pipeline:
            return "in this sweep's pipeline"
        if process.comm == "slurm_script" and not self._is_stray_subshell(process):
            return "a Slurm batch script"
        if (owner := _roles.guarded_owner(process)) and (is_running(owner) or self._request.has_selector):
            return "a guardian, which exits by itself"
        if process == _roles.own_forkserver() or _roles.is_tracker_of(self.lineage[0], process):
            return "a helper of the caller"
        return self.protected.get(process) or _roles.service(process)

    def _is_stray_subshell(self, process: Process) -> bool:
        """A job's orphaned subshell has the name and text of its script, but is judged like any of its job."""
        if process.comm not in ("slurm_script", *_roles.SHELLS) or not self.origins[process].job:
            return False
        while (parent := self.kin.parent(process)) and parent.pid != 1 and parent.comm == process.comm:
            process = parent
        return self.kin.is_adopted(process)

    def _narrowed(self, process: Process) -> str | None:
        if self._request.uid not in (None, process.uid):
            return f"it belongs to user {process.uid}"
        if self._request.exclude and process._wedged:
            return Doubt("its command line cannot be read, so --exclude may mean it")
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
        if origin.job and origin.job == self.origins.own_job:
            return Hint(f"in this sweep's own Slurm job; --job {origin.job} takes it")
        if origin.in_step:
            return Hint(f"Slurm job {origin.job} is running here; --job {origin.job} takes it")
        if request.exclusive or request.job:
            return None
        if origin.job:
            return self._controller.why_live(origin.job)
        if self._is_untraceable(process) and not self.kin.is_stray_worker(process):
            return self._controller.why_maybe_live(process)
        return None

    def _is_untraceable(self, process: Process) -> bool:
        origin = self.origins[process]
        return not origin.known and not self.origins.jobs_are_confined and bool(self._controller.folder)

    def _load_jobs(self, processes: list[Process]) -> None:
        self.origins.load(processes)
        # What is recovered is no proof, so it only judges those that are suspects on other grounds.
        self.origins.recover(list(filter(self._is_untraceable, processes)))
        if not (self._request.exclusive or self._request.job):
            origins = [self.origins[process] for process in processes]
            asked = {origin.job for origin in origins if origin.job and not (origin.in_step or origin.hook)}
            self._controller.load(asked - {self.origins.own_job})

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
        return own_pipeline()
