"""Issues a Reaper's marks, and keeps the records by which its jobs are found when it is not there to ask."""

from __future__ import annotations

import os

from .._base.log import warn
from .._base.paths import identify_all
from .._base.process import caller, is_running
from .._base.report import Report
from .._job import marks, records, scratch
from .._job.job import Job
from .._job.records import MarkRecord, ReaperRecord
from .._job.sparing import MULTIPLEXER_VARIABLES, Protection
from .._native import FIRST_MARK, LAST_MARK, Process, identity_of, mark_of, set_mark
from .guardian import Timer, guardian

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any

    from .._base.paths import PathIdentity
    from .._job.policy import Policy
    from .._job.records import Fields

_FEWEST_TO_COMPACT = 256
_MOST_UNSEEN = 16
"""How many paths are looked for again, the latest that were not found."""


def mark_outside(mark: int | None, is_inside: Callable[[MarkRecord], bool]) -> int | None:
    """The nearest mark, this one or one around it, that this process has not issued as `is_inside` says."""
    while (record := marks.in_memory.get(mark or 0)) and record.owner[0] == os.getpid() and is_inside(record):
        mark = record.enclosing
    return mark


def relabel(job: Job, old: int | None, new: int | None) -> None:
    """Changes the mark of the members that carry `old`."""
    for _ in range(4):  # What is born meanwhile may still have the old one.
        changed = [set_mark(process, new) for process in job.living() if mark_of(process) == old]
        if not any(changed):
            break


class MarkIssuer:
    """Opened when a Reaper first has something to look after. It writes to the files and to the guardian alike."""

    def __init__(self, policy: Policy, *, guard: bool) -> None:
        self._head: Fields = {
            "version": records.VERSION,
            "owner": identity_of(caller()),
            "place": records.place(),
            "policy": vars(policy),
        }
        nothing: Fields = {"paths": [], "identities": [], "protected": [], "patterns": []}
        self.record = ReaperRecord(os.urandom(8).hex(), os.geteuid(), self._head | nothing)
        self.marks: dict[int, Fields] = {}
        """With what the record of each says."""
        self._name = records.reaper_name(self.record.id)
        self._guard = guard
        self._files: dict[str, str] = {}
        self._unseen: list[str] = []
        """The paths to look for at the next spawn: they did not exist when they were given."""
        self._lines_to_compaction = _FEWEST_TO_COMPACT
        self._warned = False
        self._finished = False

    def open(self, protection: Protection) -> None:
        self._write(self._name, self._head)
        self.protect(protection.processes, protection.patterns)
        if self._guard:
            guardian.enlist(
                self.record.id, self._note_guardian, mark_outside(mark_of(caller()), lambda _: True)
            )

    def issue(self, enclosing: int | None, environment: Mapping[Any, Any] | None) -> int:
        """`environment` is what the job will start with, if this process is to start it."""
        mark = FIRST_MARK + int.from_bytes(os.urandom(8), "big") % (LAST_MARK - FIRST_MARK)
        fields = {
            "version": records.VERSION,
            "owner": self.record.owner,
            "reaper": self.record.id,
            "enclosing": enclosing,
        }
        if environment is not None:
            values = (environment.get(name) for name in MULTIPLEXER_VARIABLES)
            fields |= {"spawned": True, "multiplexers": [os.fsdecode(value) for value in values if value]}
        self.marks[mark] = fields
        marks.in_memory[mark] = MarkRecord(mark, self.record.uid, fields)
        with guardian.lock:
            if (file := self._files.get(self._name)) and not os.path.exists(file):
                self._restore_files()
            self._write(records.mark_name(mark), fields)
        self.look_for_paths()
        return mark

    def set_root(self, mark: int, root: Process) -> None:
        if (fields := self.marks.get(mark)) and (record := marks.in_memory.get(mark)):
            fields["root"] = record.root = identity_of(root)
            self._write(records.mark_name(mark), {"root": record.root})

    def adopt(self, roots: Sequence[Process]) -> int:
        """Issues a mark to processes that are already running."""
        old = mark_of(roots[0] if roots else caller())
        mark = self.issue(old, None)
        if roots:
            relabel(Job.of_processes(roots), old, mark)
        if any(mark_of(root) != mark and root.is_alive() for root in roots):
            self.note_refusal()
        return mark

    def retire(self, mark: int) -> None:
        if self.marks.pop(mark, None):
            marks.in_memory.pop(mark, None)
            self._delete(records.mark_name(mark))

    def set_timer(self, mark: int | None, timer: Timer) -> None:
        """For one job, or with None for the whole Reaper."""
        guardian.set_timer(records.mark_name(mark) if mark else self._name, timer)

    def note_refusal(self) -> None:
        self._warn_once("cannot mark a job (prlimit was refused): only its tree and session will be found")

    def protect(self, processes: Iterable[Process], patterns: Sequence[str] = ()) -> None:
        identities = list(map(identity_of, processes))
        if identities or patterns:
            with guardian.lock:
                self.record.protected += identities
                self.record.patterns += patterns
                self._grow({"protected": identities, "patterns": list(patterns)})

    def note_forkserver(self, process: Process) -> None:
        """Records that the guardian must not stop the forkserver.

        With children=True the forkserver is marked so that its future workers inherit the mark.
        Stopping it would break the pools that were open before this Reaper.
        """
        self._set(forkserver=identity_of(process))

    def add_path(self, path: str, identity: PathIdentity | None) -> None:
        with guardian.lock:
            if path not in self.record.paths or self.record.paths[path] != identity:
                is_news = identity != self.record.paths.get(path)
                self.record.paths[path] = identity
                self._grow({"paths": [path], "identities": [[path, *(identity or ())]] if is_news else []})
            if not identity:
                self._unseen.append(path)

    def look_for_paths(self) -> None:
        """Records the identities of paths that have come to exist since they were given."""
        with guardian.lock:
            unseen, self._unseen = self._unseen, []
        found = identify_all(unseen, 0) if unseen else {}
        with guardian.lock:
            unknown = {path: seen for path, seen in found.items() if self.record.paths.get(path, ()) is None}
            self._unseen[:0] = [path for path, seen in unknown.items() if not seen][-_MOST_UNSEEN:]
            for path, seen in unknown.items():
                if seen:
                    self.add_path(path, seen[0])

    def remove_paths(self, report: Report) -> None:
        if self.record.paths:
            self._set(closing=True)
            claimed = scratch.claimed_paths(self.record.uid, [self.record.id])
            scratch.remove_own(self.record, float("inf"), claimed, report)

    def close(self, *, finished: bool) -> None:
        """Unfinished work stays on record, for a sweep after this process has gone."""
        if finished:
            self._finished = True
            for mark in list(self.marks):
                self.retire(mark)
            self._delete(self._name)
        else:
            self._set(guardian=None, closing=True)
            for name in (self._name, *map(records.mark_name, list(self.marks))):
                guardian.delete(name)
        guardian.dismiss(self.record.id)

    def _note_guardian(self, process: Process) -> None:
        self._set(guardian=identity_of(process))

    def _set(self, **fields: object) -> None:
        vars(self.record).update(fields)
        self._write(self._name, fields)

    def _grow(self, fields: Fields) -> None:
        """Now and then it drops the paths and the processes that have gone, so that the record stays small."""
        self._write(self._name, {name: value for name, value in fields.items() if value})
        self._lines_to_compaction -= 1
        if self._lines_to_compaction:
            return
        record = self.record
        record.protected = list(filter(is_running, record.protected))
        found = identify_all([path for path, identity in record.paths.items() if identity], 0)
        record.paths = {path: identity for path, identity in record.paths.items() if found.get(path, True)}
        self._lines_to_compaction = max(_FEWEST_TO_COMPACT, len(record.paths) + len(record.protected))
        if self._guard:
            guardian.replace(self._name, self._whole_record())
        self._write_file(self._name, self._whole_record(), replace=True)

    def _whole_record(self) -> bytes:
        record, paths = self.record, dict(self.record.paths)
        state = {
            name: getattr(record, name)
            for name in ("guardian", "forkserver", "closing", "protected", "patterns")
        }
        identities = [[path, *identity] for path, identity in paths.items() if identity]
        return records.line(self._head | state | {"paths": list(paths), "identities": identities})

    def _restore_files(self) -> None:
        """Something has cleaned /tmp. The guardian does not mind, but sweeps and `stop` read the files."""
        self._write_file(self._name, self._whole_record(), replace=True)
        for mark, fields in list(self.marks.items()):
            if records.mark_name(mark) in self._files:
                self._write_file(records.mark_name(mark), records.line(fields), replace=True)

    def _write(self, name: str, fields: Fields) -> None:
        text = records.line(fields)
        with guardian.lock:
            if self._guard:
                guardian.add(name, text)
            self._write_file(name, text)

    def _write_file(self, name: str, text: bytes, *, replace: bool = False) -> None:
        try:
            if replace or name not in self._files:
                self._files[name] = ""
                self._files[name] = records.write(name, text, replace=replace)
            elif path := self._files.get(name):
                records.append(path, text)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._files.get(name):
                self._restore_files()
            else:
                self._warn_once(f"cannot keep a record ({error}): no sweep could finish this Reaper's work")
        if self._finished:  # The writer was interrupted by a signal handler's shutdown.
            self._delete(name)

    def _delete(self, name: str) -> None:
        with guardian.lock:
            guardian.delete(name)
            if self._files.pop(name, None):
                records.delete([name], self.record.uid)

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warn(message)
