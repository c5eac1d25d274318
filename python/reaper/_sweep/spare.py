"""A sweep's rules for sparing, on top of those that every ladder follows."""

from __future__ import annotations

import re
from functools import cached_property

from .. import _native
from .._base.log import label
from .._base.pipes import own_pipeline
from .._base.process import is_running
from .._job import programs
from .._job.marks import Marks
from .._job.sparing import Doubt, Hint, Protection, Reason, Sparing
from .._native import Process
from .origins import Evidence, job_of_stepd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .origins import Origins
    from .proof import Proof
    from .request import Request

_SWEEP_TEXT = r"""(?:^|[ /'"]|-m)reaper['"]? +['"]?sweep\b"""
BATCH_SCRIPT = "slurm_script"
"""Its comm."""


def _carries_a_sweep(process: Process) -> bool:
    line = " ".join(process.cmdline)
    return "sweep" in line and bool(re.search(_SWEEP_TEXT, line))


class SweepSparing(Sparing):
    """`of_roots` holds for every process, however it was reached. The other rules are for some suspects only."""

    protected_word = "excluded"

    def __init__(
        self, request: Request, origins: Origins, proof: Proof, protection: Protection | None = None
    ) -> None:
        protection = protection or Protection()
        super().__init__(Protection(protection.processes, [*protection.patterns, *request.exclude]))
        self.judges_all = True
        self.takes_whole_user = False
        self.judged: dict[Process, Process] = {}
        """Each as it was then, with the command line that it can no longer be asked for once it has gone."""
        self._request = request
        self._origins = origins
        self._proof = proof
        self._lineage = _native.lineage()

    def of_roots(self, roots: Sequence[Process]) -> dict[Process, Reason]:
        _native.load_cmdlines(roots)
        self._origins.load(roots)
        self.judged.update(zip(roots, roots, strict=True))
        excluded = super().of_roots(roots)
        reasons = (
            (it, self.always(it) or self._narrowed(it) or excluded.get(it) or self._in_live_job(it))
            for it in roots
        )
        return {process: reason for process, reason in reasons if reason}

    def matches_protection(self, process: Process, *, is_above_caller: bool) -> bool:
        """The text of the sweep itself, which its shell and `srun` carry too, excludes nothing."""
        if is_above_caller or _carries_a_sweep(process):
            return process != self._lineage[0] and bool(self.protection.compiled.matching_comm(process))
        return super().matches_protection(process, is_above_caller=False)

    def always(self, process: Process) -> Reason | None:
        if process.pid == 1:
            return Reason("the init process")
        if process in self._lineage:
            return Reason("an ancestor of this sweep")
        if process.sid == self._lineage[0].sid and process in self._pipeline:
            return Reason("in this sweep's pipeline")
        if self.takes_whole_user and programs.service(process) != programs.SLURM_DAEMON:
            return None
        if _carries_a_sweep(process) and not self._is_stray_subshell(process):
            return Reason("a sweep, or a command that carries one")
        if process.comm == BATCH_SCRIPT and not self._is_stray_subshell(process):
            return Reason("a Slurm batch script")
        if process.comm == "sleep" and process.uid == 0 and self._holds_extern_step(process):
            return Reason("it holds a Slurm job's extern step open")
        if (owner := programs.guarded_owner(process)) and (is_running(owner) or self._request.has_selector):
            return Reason("a guardian, which exits by itself")
        if process == programs.own_forkserver():
            return Reason("the caller's forkserver")
        return super().always(process)

    def _holds_extern_step(self, process: Process) -> bool:
        parent = self._origins.parents.parent(process)
        return bool(parent and job_of_stepd(parent) and ".extern" in " ".join(parent.cmdline))

    def _is_stray_subshell(self, process: Process) -> bool:
        """A job's orphaned subshell has the name and text of its script, but is judged like any of its job."""
        if process.comm not in (BATCH_SCRIPT, *programs.SHELLS) or not self._origins[process].job:
            return False
        parents = self._origins.parents
        while (parent := parents.parent(process)) and parent.pid != 1 and parent.comm == process.comm:
            process = parent
        return parents.is_under_init(process)

    def _narrowed(self, process: Process) -> Reason | None:
        if self._request.uid not in (None, process.uid):
            return Hint(f"it belongs to user {process.uid}; --user {process.uid} takes it")
        if self.protection.patterns and _native.is_wedged(process):
            return Doubt("its command line cannot be read, so --exclude may mean it")
        return None

    def _in_live_job(self, process: Process) -> Reason | None:
        origin, request = self._origins[process], self._request
        if origin.evidence == Evidence.HOOK:
            return Reason("started by a Slurm Prolog or Epilog")
        if origin.job and origin.job == request.job:
            return None
        if origin.evidence == Evidence.STEP and origin.job != self._origins.own_job:
            return Hint(f"Slurm job {origin.job} is running here; --job {origin.job} takes it")
        if origin.job and origin.job == self._origins.own_job:
            return Hint(f"in this sweep's own Slurm job; --job {origin.job} takes it")
        if self.takes_whole_user:
            return None
        if request.job and not request.whole_user:
            return Reason(f"not in Slurm job {request.job}") if origin.job else None
        return None if request.exclusive or not origin.job else self._proof.why_live(origin.job, process.uid)

    def if_untraceable(self, process: Process) -> Reason | None:
        """A process that has lost its environment may be a live job's, where jobs are not kept in cgroups."""
        lost = self._origins[process].evidence == Evidence.NONE and not self._origins.jobs_are_confined
        if not lost or self._request.exclusive or self._proof.is_stray_worker(process):
            return None
        return self._proof.why_maybe_of_live_job(process, counting_own=True)

    def if_looked_after(self, process: Process) -> Reason | None:
        """For a preset's match. From a Slurm job or hook, nobody has looked at what the preset will take."""
        origins = self._origins
        if (unit := origins.service_of(process)) and not self._proof.is_stray_worker(process):
            return Hint(f"it runs in the service {unit}; systemctl stops that, and a pattern takes it")
        if not origins.in_slurm or (self._request.job and origins[process].job == self._request.job):
            return None
        for each in origins.parents.with_ancestors([process], without=self._lineage):
            if _native.is_in_foreground(each) and each.comm not in programs.SHELLS:
                return Reason(f"{label(each)} is the foreground program of a login")
            if each.comm == programs.SUPERVISOR:
                return Reason(f"{label(each)} looks after it")
        if owner := self._live_owner(process):
            return Reason(f"the Reaper of process {owner} looks after it")
        has_job = origins[process].job and not self._proof.why_not_of_its_job(
            process, ask=not self._request.exclusive
        )
        if has_job or self._request.exclusive or self._proof.is_stray_worker(process):
            return None
        return self._proof.why_maybe_of_live_job(process, counting_own=False)

    def _live_owner(self, process: Process) -> int | None:
        """The pid of a living process that has issued its mark, or one around that."""
        marks = Marks(_native.identity_of(self.owner))
        marks.users.add(process.uid)
        records = filter(None, map(marks.record, marks.chain(_native.mark_of(process))))
        return next((record.owner[0] for record in records if is_running(record.owner)), None)

    @cached_property
    def _pipeline(self) -> set[Process]:
        return own_pipeline()
