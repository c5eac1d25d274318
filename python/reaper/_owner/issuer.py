"""What lets a Reaper's jobs be found when it is not there to ask: their marks, and its record."""

from __future__ import annotations

import os

from .._base.log import warn
from .._base.process import caller
from .._job import marks as _marks
from .._job import records as _records
from .._job.job import Members
from .._job.sparing import Protection
from .._native import Process
from .guardian import guardian

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from .._job.policy import Policy
    from .._job.records import Record


def own_mark() -> int | None:
    return caller()._mark()


def outside_mark(mark: int | None) -> int | None:
    """The nearest mark, this one or one around it, that this process did not issue."""
    while (record := _marks.issued.get(mark or 0)) and record["owner"][0] == os.getpid():
        mark = record["enclosing"]
    return mark


def relabel(members: Members, old: int | None, new: int | None) -> None:
    """Changes the mark of the members that carry `old`."""
    for _ in range(4):  # What is born meanwhile may still have the old one.
        changed = [process._set_mark(new) for process in members.look() if process._mark() == old]
        if not any(changed):
            break


class Custody:
    """Opened when a Reaper first has something to look after."""

    def __init__(self, policy: Policy, protection: Protection, *, guard: bool) -> None:
        self.id = os.urandom(8).hex()
        self.guarded = guard
        self.marks: set[int] = set()
        self._owner = caller()._identity
        self._warned = False
        fields = {"owner": self._owner, "place": _records.place(), "policy": vars(policy)}
        self._path = self._create(f"reaper-{self.id}", fields)
        self.protect(protection.processes, protection.patterns)
        if guard and self._path:
            folder = os.path.dirname(self._path)
            guardian.enlist(self.id, self._note_guardian, outside_mark(own_mark()), folder)

    def issue(self, enclosing: int | None) -> int:
        mark = _marks.new_mark()
        fields = {"owner": self._owner, "reaper": self.id, "enclosing": enclosing}
        path = self._create(_records.mark_name(mark), fields)
        _marks.issued[mark] = {**fields, "path": path, "uid": os.geteuid()}
        self.marks.add(mark)
        return mark

    def set_root(self, mark: int, root: Process) -> None:
        if record := _marks.issued.get(mark):
            record["root"] = root._identity
            self._append(record["path"], {"root": root._identity})

    def adopt(self, roots: Sequence[Process]) -> int:
        """Issues a mark to processes that are already running."""
        old = roots[0]._mark() if roots else own_mark()
        mark = self.issue(old)
        if roots:
            members = Members(look_only=True)
            members.add_roots(roots)
            relabel(members, old, mark)
        if any(root._mark() != mark and root.is_alive() for root in roots):
            self.note_refusal()
        return mark

    def retire(self, mark: int) -> None:
        self.marks.discard(mark)
        if record := _marks.issued.pop(mark, None):
            _records.delete(record["path"])

    def note_refusal(self) -> None:
        self._warn_once("cannot mark a job (prlimit was refused): only its tree and session will be found")

    def protect(self, processes: Iterable[Process], patterns: Sequence[str] = ()) -> None:
        if identities := [process._identity for process in processes]:
            self._append(self._path, {"protected": identities})
        if patterns:
            self._append(self._path, {"patterns": list(patterns)})

    def note_forkserver(self, process: Process) -> None:
        """It carries a mark for its later children's sake, and is no member itself."""
        self._append(self._path, {"forkserver": process._identity})

    def add_path(self, path: str) -> None:
        self._append(self._path, {"paths": [path]})

    def close(self, *, finished: bool) -> None:
        """Unfinished work stays on record, for a sweep after this process has gone."""
        if finished:
            for mark in list(self.marks):
                self.retire(mark)
            _records.delete(self._path)
        else:
            self._note_guardian(None)
        guardian.dismiss(self.id)

    def _note_guardian(self, process: Process | None) -> None:
        self._append(self._path, {"guardian": process and process._identity})

    def _create(self, name: str, fields: Record) -> str:
        try:
            return _records.create(name, fields)
        except OSError as error:
            self._cannot_record(error)
            return ""

    def _append(self, path: str, fields: Record) -> None:
        try:
            if path:
                _records.append(path, fields)
        except OSError as error:
            self._cannot_record(error)

    def _cannot_record(self, error: OSError) -> None:
        self._warn_once(f"cannot keep a record ({error}): if this process is killed, its jobs may run on")

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warn(message)
