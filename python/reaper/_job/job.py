"""Who belongs to a job. The core finds the candidates; this decides on those that may be special."""

from __future__ import annotations

import os
from time import monotonic

from .. import _native
from .._base.process import ancestors, caller, is_running, lookup
from .._native import Process, Role
from . import programs as _roles
from .marks import Marks
from .sparing import Protection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    Veto = Callable[[Sequence[Process]], Sequence[str | None]]


class Members:
    """A job's processes. Name its roots and marks, then `refresh`.

    `veto` gives a reason to spare, or None, for every process that is not a root. `owner` stands in
    for the caller when a guardian acts for it. Unless `look_only`, members are tagged with the id `ladder`.
    """

    def __init__(
        self,
        protection: Protection | None = None,
        *,
        veto: Veto | None = None,
        owner: Process | None = None,
        look_only: bool = False,
        ladder: int | None = None,
        hold: bool = False,
    ) -> None:
        self._protection = protection = protection or Protection()
        if ladder is None and not look_only:
            ladder = int.from_bytes(os.urandom(4), "big")
        self.tree = _native.Tree(None if veto or protection.patterns else _roles.NOTABLE, ladder, hold)
        self.spared: dict[Process, str] = {}
        self._veto = veto
        self.owner = owner or caller()
        self._marks = Marks(self.owner._identity)
        self._guardians: dict[Process, tuple[int, int]] = {}
        self._shelters: dict[int, Process | None] = {}
        self._fresh_until = 0.0
        self._explored = False
        if owner:
            self.tree.shield(owner)
        for process in protection.processes:
            self.tree.spare(process)
        if forkserver := _roles.own_forkserver():
            self.tree.spare(forkserver)

    def add_roots(self, roots: Sequence[Process], *, explicit: bool = True) -> None:
        """An `explicit` root is an ordinary member even if it is a service or a tracker."""
        if self._protection.patterns:
            _native.load_cmdlines(roots)
        for root in roots:
            if self._is_protected(root):
                self._spare(root, "protected")
                continue
            role = _roles.wrapper_role(root) if explicit else self._role(root)
            self._marks.users.add(root.uid)
            self.tree.add(root, role, True)

    def add_mark(self, mark: int, recorded_by: int | None = None) -> None:
        """Another user's record is believed only about that user's processes."""
        self._marks.ours.add(mark)
        self.tree.add_mark(mark, None if recorded_by == os.geteuid() else recorded_by)

    def add_job(self, mark: int, root: Process | None, recorded_by: int | None = None) -> None:
        """Adds a mark, unless it was issued for a process that is protected."""
        if root and self._is_protected(root):
            self._marks.disowned.add(mark)
        else:
            self.add_mark(mark, recorded_by)

    def marks_around(self, process: Process) -> Iterable[int]:
        return self._marks.chain(process._mark())

    @property
    def stale(self) -> bool:
        return monotonic() > self._fresh_until or not self.tree.settled

    def refresh(self) -> bool:
        """Looks for members, and says whether there are new ones, or may be."""
        began, before = monotonic(), len(self.tree)
        if self._explored:
            self.tree.rescan()
        self._explored = True
        self._shelters.clear()
        while True:
            while undecided := self.tree.explore():
                self._decide(undecided)
            claimed = self._marks.claim(self.tree.take_new_marks(), self.tree.includes)
            if not claimed:
                break
            for mark, uid in claimed:
                self.add_mark(mark, uid)
        now = monotonic()
        self._fresh_until = now + max(0.2, 20 * (now - began))  # Looking takes a twentieth of a long wait.
        return len(self.tree) > before or not self.tree.settled

    def look(self) -> list[Process]:
        """The members that are alive now."""
        self.refresh()
        return self.tree.living()

    def spare_guardians_on_duty(self) -> None:
        for guardian, owner in self._guardians.items():
            if is_running(owner):
                self._spare(guardian, "the guardian of a running program")

    def _decide(self, processes: Sequence[Process]) -> None:
        _native.load_cmdlines(processes)
        vetoes = self._veto(processes) if self._veto else [None] * len(processes)
        for process, veto in zip(processes, vetoes, strict=True):
            if reason := veto or self._reason_to_spare(process):
                self._spare(process, reason)
            else:
                self.tree.add(process, self._role(process), False)

    def _spare(self, process: Process, reason: str) -> None:
        self.spared[process] = reason
        self.tree.spare(process)

    def _role(self, process: Process) -> Role:
        if owner := _roles.guarded_owner(process):
            self._guardians[process] = owner
        if owner or _roles.is_tracker(process):
            return Role.LAST
        return _roles.wrapper_role(process)

    def _reason_to_spare(self, process: Process) -> str | None:
        if self._protection.covers(process):
            return "protected"
        if _roles.is_tracker_of(self.owner, process):
            return "the caller's resource tracker"
        if self._shelter_of(process.sid):
            parent = process._parent()
            if not (parent and self.tree.includes(parent._identity)):
                return "started under a process that is spared"
        return _roles.service(process)

    def _outside_lineage(self, process: Process) -> list[Process]:
        """A process and its ancestors, short of those that it shares with the caller."""
        shared = {self.owner, *ancestors(self.owner)}
        return [each for each in (process, *ancestors(process)) if each not in shared]

    def _is_protected(self, root: Process) -> bool:
        protection = self._protection
        wanted = protection.processes or protection.patterns
        return bool(wanted) and any(map(protection.covers, self._outside_lineage(root)))

    def _shelter_of(self, session: int) -> Process | None:
        """The service or protected process, itself born in this job, that a session was started under."""
        if session not in self._shelters:
            leader = lookup(session) if session != self.owner.sid else None
            outside = leader and not self.tree.includes(leader._identity)
            chain = self._outside_lineage(leader) if leader and outside else []
            self._shelters[session] = next(filter(self._gives_shelter, chain), None)
        return self._shelters[session]

    def _gives_shelter(self, process: Process) -> bool:
        if process in self.spared or process in self._protection.processes:
            return True
        special = _roles.service(process) or self._protection.covers(process)
        marked = special and process._mark() in self._marks.ours
        return bool(marked) and not self.tree.includes(process._identity)
