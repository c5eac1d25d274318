"""Which processes a pid, or a run's state files, stand for today."""

from __future__ import annotations

import os
import zlib

from .. import _native
from .._base.log import label, some
from .._base.pipes import Pipes
from .._base.process import ancestors, lookup, refuse_untouchable, resolve, tops
from .._job.job import Members
from .._native import Process
from .run_record import Run

_CLOCK_SLACK = 2.0
"""A process that started up to this long after the file was written may still be the one it names."""


class Reach:
    def __init__(self) -> None:
        self.roots: list[Process] = []
        self.groups: list[int] = []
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
        for pgid in self.groups:
            members.tree.add_group(pgid)
        if self.mark:
            members.add_mark(self.mark)
        return members

    @classmethod
    def of_pid(cls, pid: int) -> Reach:
        """A pid that has gone still stands for the group that it led."""
        reach = cls()
        if process := resolve(pid):
            reach._key = str(process._identity)
            reach._take_process(process, None)
        else:
            reach._key = os.urandom(8).hex()
            reach._take_group(pid, _native.in_group(pid))
        return reach

    @classmethod
    def of_run(cls, run: Run) -> Reach:
        run.refuse_if_foreign()
        reach = cls()
        reach._key = f"{run.pid} {run.written}"
        if not run.pid or run.before_this_boot:
            return reach
        reach.mark = run.mark
        try:
            process = resolve(run.pid)
        except ValueError:  # A thread holds the number now.
            process = None
        if process and _is_the_one(process, run):
            reach._take_process(process, run.pgid)
            if run.pgid and run.pgid != process.pgid:
                reach._doubt_group(process, run.pgid)
        else:
            if process:
                note = f"pid {run.pid} now belongs to another process ({process.comm}): left alone"
                reach.notes.append(note)
            reach._take_recorded_group(run, run.pgid or run.pid)
        return reach

    def _take_process(self, process: Process, pgid: int | None) -> None:
        refuse_untouchable([process])
        self.roots.append(process)
        group = _native.in_group(process.pgid)
        if process.pgid in (process.pid, pgid) and not _is_callers(process.pgid):
            self._take_group(process.pgid, group)
        else:
            self._take_pipeline(process, group)

    def _take_group(self, pgid: int, group: list[Process]) -> None:
        if _is_callers(pgid):
            self.notes.append(f"group {pgid} is this command's own, and is left alone")
        elif group:
            self.groups.append(pgid)
            self.roots += [each for each in tops(group) if each not in self.roots]

    def _take_recorded_group(self, run: Run, pgid: int) -> None:
        """A group's number is not reused while it has a member, so one old member vouches for all."""
        written = min(run.written, run.env_written) if run.pgid else run.written
        leader, group = lookup(pgid), _native.in_group(pgid)
        if leader and (pgid == run.pid or not _predates(leader, written)):
            return
        if any(each._mark() == run.mark if run.mark else _predates(each, written) for each in group):
            self._take_group(pgid, group)
        elif not run.mark and not _is_callers(pgid):
            self.doubtful = group

    def _doubt_group(self, process: Process, pgid: int) -> None:
        """A script that asks for the group before `setsid` has run records its own, which may hold other runs."""
        if _is_callers(pgid) or any(each.pgid == pgid for each in ancestors(process)):
            self.notes.append(f"group {pgid} is the launcher's, and is left alone")
        else:
            self.doubtful = _native.in_group(pgid)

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
        self.roots += [each for each in tops(taken) if each != process]
        if others := [label(each) for each in group if each not in taken and each not in above]:
            note = f"also in group {process.pgid}, perhaps other runs, and left alone: {some(others)}"
            self.notes.append(note)


def _is_callers(pgid: int) -> bool:
    return any(process.pgid == pgid for process in _native.lineage())


def _predates(process: Process, written: float) -> bool:
    return process.start_time <= written + _CLOCK_SLACK


def _is_the_one(process: Process, run: Run) -> bool:
    return _predates(process, run.written) if run.start is None else process._identity[1] == run.start
