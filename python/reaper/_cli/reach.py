"""Which processes a pid, or a run's state files, stand for today."""

from __future__ import annotations

import os
import zlib

from .. import _native
from .._members import Members
from .._native import Process
from .._pipeline import Pipes
from .._targets import ancestors, lookup, refuse_untouchable
from .._text import label, some
from .state import Run

_CLOCK_SLACK = 2.0
"""A process that started up to this long after the file was written may still be the one it names."""


class Reach:
    def __init__(self) -> None:
        self.roots: list[Process] = []
        self.group: int | None = None
        self.mark: int | None = None
        self.doubtful: list[Process] = []
        """They may be the run's, or strangers."""
        self.notes: list[str] = []
        self._key = ""

    def members(self, *, look_only: bool) -> Members:
        """A repeated `stop` uses the same tag, and so finds the orphans that the first one tagged."""
        ladder = None if look_only else zlib.crc32(self._key.encode())
        members = Members(look_only=look_only, ladder=ladder, hold=True)
        members.tree.look_everywhere()
        members.add_roots(self.roots)
        if self.group:
            members.tree.add_group(self.group)
        if self.mark:
            members.add_mark(self.mark)
        return members

    @classmethod
    def of_process(cls, process: Process, pgid: int | None = None) -> Reach:
        refuse_untouchable([process])
        reach = cls()
        reach._key = str(process._identity)
        reach.roots = [process]
        if pgid not in (None, process.pgid):
            reach.notes.append(f"ignoring PGID={pgid}: {label(process)} is in group {process.pgid}")
        group = _native.select(group=process.pgid)
        if process.pgid in (process.pid, pgid) and not _is_callers(process.pgid):
            reach._take_group(process.pgid, group)
        else:
            reach._take_pipeline(process, group)
        return reach

    @classmethod
    def of_run(cls, run: Run) -> Reach:
        if not run.pid or run.before_this_boot:
            return cls()
        try:
            process: Process | None = Process(run.pid)
        except (ProcessLookupError, ValueError):  # A thread may hold the number by now.
            process = None
        if process and _is_the_one(process, run):
            reach = cls.of_process(process, run.pgid)
        else:
            reach = cls()
            if process:
                reach.notes.append(
                    f"pid {run.pid} now belongs to another process ({process.comm}), which is left alone"
                )
            reach._take_leaderless(run, run.pgid or run.pid)
        reach.mark = run.mark
        reach._key = f"{run.pid} {run.written}"
        return reach

    def _take_group(self, pgid: int, group: list[Process]) -> None:
        self.group = pgid
        inside = {process.pid for process in group}
        self.roots += [
            process for process in group if process.ppid not in inside and process not in self.roots
        ]

    def _take_leaderless(self, run: Run, pgid: int) -> None:
        """A group's number is not reused while it has a member, so one old member vouches for all."""
        leader, group = lookup(pgid), _native.select(group=pgid)
        if not group or (leader and (pgid == run.pid or not _predates(leader, run))):
            return
        if _is_callers(pgid):
            self.notes.append(f"group {pgid} is this command's own, and is left alone")
        elif any(process._mark() == run.mark if run.mark else _predates(process, run) for process in group):
            self._take_group(pgid, group)
        elif not run.mark:
            self.doubtful = group

    def _take_pipeline(self, process: Process, group: list[Process]) -> None:
        """The group is a launcher's, and may hold other runs."""
        tree = {process, *_native.descendants(process)}
        above = {*ancestors(process), *_native.lineage()}
        pipes = Pipes({*group, *tree})
        parent = process._parent()
        inherited_input = parent is not None and parent._streams()[0] == process._streams()[0]
        taken = tree | (set() if inherited_input else pipes.upstream([process]) - above)
        readers = pipes.downstream(tree) - above
        taken |= {reader for reader in readers if pipes.upstream([reader]) <= taken | readers}
        inside = {each.pid for each in taken}
        self.roots += [each for each in taken if each.ppid not in inside and each != process]
        if others := [label(each) for each in group if each not in taken and each not in above]:
            self.notes.append(
                f"also in group {process.pgid}, perhaps other runs, and left alone: {some(others)}"
            )


def _is_callers(pgid: int) -> bool:
    return pgid == os.getpgrp() or any(process.pgid == pgid for process in _native.lineage())


def _predates(process: Process, run: Run) -> bool:
    return process.start_time <= run.written + _CLOCK_SLACK


def _is_the_one(process: Process, run: Run) -> bool:
    return _predates(process, run) if run.start is None else process._identity[1] == run.start
