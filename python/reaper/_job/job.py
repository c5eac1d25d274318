"""A job: which processes belong to it, and which are spared.

Its members are its roots, their descendants, all of any session or group that one of those leads, and
whatever carries one of its marks. The core finds them, and asks here about any that may be special.
Looking at a job changes no process: only a `Ladder` tags and signals.
"""

from __future__ import annotations

import os

from .. import _native
from .._base.deadline import Deadline
from .._base.process import is_running, recall, refreshed
from .._native import Along, Group, JobCore, Member, Origin, Process, Role, Scope, identity_of
from . import programs
from .marks import Marks
from .sparing import Reason, Sparing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Protocol

    from .records import MarkRecord, ReaperRecord

    class HasProcesses(Protocol):
        """Something that a Reaper tracks."""

        mark: int | None
        root: Process | None

        def roots(self) -> list[Process]: ...


class Job:
    """Make one with an `of_` method. `core` is for the ladder alone."""

    def __init__(self, sparing: Sparing | None = None) -> None:
        self._sparing = sparing = sparing or Sparing()
        self.core = JobCore(None if sparing.judges_all else programs.NOTABLE)
        self.spared: dict[Process, Reason] = {}
        self._marks = Marks(identity_of(sparing.owner))
        self._roots: set[Process] = set()
        self._guardians: set[Process] = set()
        self._looked = False
        self._fresh = Deadline(0)
        for process in sparing.protection.processes:
            self.core.exclude(process, Along.DESCENDANTS)

    @classmethod
    def of_processes(cls, roots: Sequence[Process], sparing: Sparing | None = None) -> Job:
        """The trees of processes that the caller has named. Each is a member even if it is a service."""
        job = cls(sparing)
        job._add_roots(roots)
        return job

    @classmethod
    def of_matches(cls, roots: Sequence[Process], sparing: Sparing) -> Job:
        """The trees of processes that a sweep has selected. A resource tracker among them still goes last."""
        job = cls(sparing)
        for root in roots:
            job._add(root, _role_when_found(root), Origin.ROOT)
        return job

    @classmethod
    def of_run(cls, roots: Sequence[Process], groups: Iterable[int], mark: int | None) -> Job:
        """What somebody else has started, and so may have left orphans that only a wider search finds."""
        job = cls.of_processes(roots)
        job.core.search(Scope.YOUNGER_TREES if roots else Scope.EVERYWHERE)
        for pgid in groups:
            job.core.claim_group(pgid)
        if mark:
            job._add_mark(mark, None, os.geteuid())
        return job

    @classmethod
    def of_tracked(cls, tracked: Iterable[HasProcesses], sparing: Sparing | None = None) -> Job:
        """The processes of things that the caller has spawned or tracks."""
        job, roots = cls(sparing), []
        job.core.search(Scope.NEAR_CALLER)
        for each in tracked:
            roots += each.roots()
            if each.mark:
                job._add_mark(each.mark, each.root, os.geteuid())
            if each.root and each.root.ppid != os.getpid() and not each.root.is_alive():
                job.core.search(Scope.EVERYWHERE)  # It was not ours, so who adopted its orphans is not known.
        job._add_roots(roots)
        return job

    @classmethod
    def of_records(
        cls, reapers: Sequence[ReaperRecord], marks: Iterable[MarkRecord], sparing: Sparing
    ) -> Job:
        """What Reapers would have stopped under these of their marks. `sparing` holds their protection."""
        job, roots = cls(sparing), []
        # A guardian has the owner's ancestors for its own. Anybody else has lost the trail.
        is_guardian = any(each.guardian and each.guardian[0] == os.getppid() for each in reapers)
        job.core.search(Scope.NEAR_CALLER if is_guardian else Scope.EVERYWHERE)
        for process in filter(None, (sparing.owner, *(recall(each.forkserver) for each in reapers))):
            job.core.exclude(process, Along.ANCESTORS)
        for record in marks:
            root = recall(record.root)
            job._marks.users.add(record.uid)
            job._add_mark(record.mark, root, record.uid)
            if root and record.uid in (root.uid, os.geteuid()):
                roots.append(root)
            if not record.spawned and not (root and root.is_alive()):
                job.core.search(Scope.EVERYWHERE)
        job._add_roots(roots)
        return job

    def look(self) -> bool:
        """Looks for members, and says whether there are new ones, or may be."""
        took, before = Deadline(0), len(self.core)
        if self._looked:
            self.core.rescan()
        elif (forkserver := programs.own_forkserver()) and forkserver not in self._roots:
            self.core.exclude(forkserver, Along.DESCENDANTS)
        self._looked = True
        self._sparing.forget()
        while True:
            undecided, met = self.core.explore()
            claimed = self._marks.claim(met, self.core.includes)
            if not undecided and not claimed:
                break
            for record in claimed:
                self._add_mark(record.mark, None, record.uid)
            self._decide(undecided)
        self._fresh = Deadline(max(0.2, 20 * took.elapsed))  # Looking takes a twentieth of a long wait.
        return len(self.core) > before or not self.core.settled

    @property
    def stale(self) -> bool:
        """Whether it is time for another look."""
        return not self._fresh.left or not self.core.settled

    def living(self) -> list[Process]:
        """Looks, and returns the members that are alive now."""
        self.look()
        return [member.process for member in self.members() if member.alive]

    def members(self) -> list[Member]:
        """All that the looks so far have found, and whether each is alive now."""
        return self.core.members()

    def wait(self, seconds: float) -> bool:
        """Waits for all but the trackers and guardians to end by themselves, and says whether they have."""
        if self.stale:
            self.look()
        return self.core.wait(Group.WORKERS, seconds) and not self.look()

    def marks_in_use(self) -> set[int] | None:
        """The marks that living members carry or lie within, or None if that cannot be told."""
        self.look()
        marks = {member.mark for member in self.members() if member.alive}
        if None in marks or not self.core.settled:
            return None
        return {outer for mark in marks for outer in self._marks.chain(mark)}

    def includes(self, process: Process) -> bool:
        """Whether it is or was a member."""
        return self.core.includes(identity_of(process))

    def has_mark(self, mark: int | None) -> bool:
        return mark in self._marks.ours

    def record_of(self, mark: int | None) -> MarkRecord | None:
        """The record of one of the job's marks."""
        return self._marks.record(mark) if mark and self.has_mark(mark) else None

    def spare_guardians_on_duty(self) -> None:
        """A guardian that was found by a mark may serve a program that is no member, or that has survived."""
        for guardian in self._guardians:
            if is_running(programs.guarded_owner(guardian)):
                self._spare(guardian, Reason("the guardian of a running program"))

    def _add_roots(self, roots: Sequence[Process]) -> None:
        roots = list(map(refreshed, roots))  # A shell may have become its command since.
        protected = self._sparing.of_roots(roots)
        for root in roots:
            if root in protected:
                self._spare(root, protected[root])
            else:
                role = programs.role_of(root)
                self._add(
                    root, Role.ORDINARY if role == Role.CLEANER and root.comm != "srun" else role, Origin.ROOT
                )

    def _add_mark(self, mark: int, root: Process | None, recorded_by: int) -> None:
        """A mark that was issued for a protected process is left out, and with it that process's daemons."""
        if root and self._sparing.of_roots([root]):
            self._marks.protected.add(mark)
        else:
            self._marks.ours.add(mark)
            self.core.claim_mark(mark, None if recorded_by == os.geteuid() else recorded_by)

    def _decide(self, found: Sequence[Process]) -> None:
        _native.load_cmdlines(found)
        spared = self._sparing.of_found(found, self) if found else {}
        for process in found:
            if process in spared:
                self._spare(process, spared[process])
            else:
                self._add(process, _role_when_found(process), Origin.FOUND)

    def _add(self, process: Process, role: Role, origin: Origin) -> None:
        if origin == Origin.ROOT:
            self._roots.add(process)
            self._marks.users.add(process.uid)
        if role == Role.CLEANER and process.comm == programs.GUARDIAN:
            self._guardians.add(process)
        self.core.add(process, role, origin)

    def _spare(self, process: Process, reason: Reason) -> None:
        self.spared[process] = reason
        self.core.exclude(process, Along.DESCENDANTS)


def _role_when_found(process: Process) -> Role:
    return Role.CLEANER if programs.is_tracker(process) else programs.role_of(process)
