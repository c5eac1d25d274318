"""Which processes a pid, or a run's state files, stand for today."""

from __future__ import annotations

import os
import zlib

from .. import _native
from .._base.log import label, some
from .._base.pipes import Pipes
from .._base.process import ParentCache, lineage_of, lookup, recall, refuse_untouchable, resolve, tops
from .._job import programs
from .._job.job import Job
from .._native import Process, identity_of, mark_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container

    from .run_record import Run

_CLOCK_SLACK = 2.0
"""A process that started up to this long after the file was written may still be the one it names."""
_IN_GROUP = "in the recorded group, which may be another run's by now"
_OLDER = "older than the pid file, which is on shared storage and names no host"
_AS_OLD = "an orphan that is as old as the pid file, whose own process has gone"


class Target:
    """What to stop, and what only to name. Make one with `of_pid` or `of_run`."""

    def __init__(self, key: str) -> None:
        self.ladder_id = zlib.crc32(key.encode())
        """A repeated `stop` uses the same tag, and so finds the orphans that the first one tagged."""
        self.roots: list[Process] = []
        self.groups: list[int] = []
        self.mark: int | None = None
        self.doubtful: dict[Process, str] = {}
        """They may be the run's, or strangers."""
        self.notes: list[str] = []

    def job(self) -> Job:
        return Job.of_run(self.roots, self.groups, self.mark)

    @classmethod
    def of_pid(cls, pid: int) -> Target:
        """A pid that has gone still stands for the group that it led."""
        process = resolve(pid)
        target = cls(str(identity_of(process)) if process else os.urandom(8).hex())
        if process:
            target._take_process(process)
        else:
            target._take_group(pid, _native.in_group(pid))
        return target

    @classmethod
    def of_run(cls, run: Run, other_runs: Callable[[], Container[int]] | None = None) -> Target:
        """With `other_runs`, which gives their pids, it also names the orphans that may be this run."""
        run.refuse_if_foreign()
        target = cls(f"{run.pids[0] if run.pids else None} {run.written}")
        if run.before_this_boot:
            return target
        target.mark = run.mark
        for pid in _without_ports(run.pids):
            target._take_recorded_pid(run, pid)
        if run.holds_orphans and (supervisor := recall(run.supervisor)):
            target.roots += [each for each in unmarked_orphans(supervisor) if each not in target.roots]
        if run.pgid and run.pgid not in run.pids and run.pids:
            target._name_group(run, run.pgid)
        if other_runs and run.pids and not (run.mark or target.roots or target.doubtful):
            target._name_orphans(run.written, other_runs)
        return target

    def _take_recorded_pid(self, run: Run, pid: int) -> None:
        try:
            process = resolve(pid)
        except ValueError:  # A thread holds the number now.
            process = None
        if process and (_predates(process, run.written) if run.start is None else recall((pid, run.start))):
            if _may_be_another_nodes(run, process):
                self.doubtful[process] = _OLDER
            else:
                self._take_process(process)
        elif process:
            self.notes.append(f"pid {pid} now belongs to another process ({process.comm}): left alone")
        elif group := _native.in_group(pid):
            # A group's number is not reused while it has a member, so one old member vouches for all.
            old = (each for each in group if not _may_be_another_nodes(run, each))
            if any(mark_of(each) == run.mark if run.mark else _predates(each, run.written) for each in old):
                self._take_group(pid, group)
            elif not run.mark and not _is_callers(pid):
                self.doubtful |= dict.fromkeys(group, _IN_GROUP)

    def _take_process(self, process: Process) -> None:
        refuse_untouchable([process])
        if process not in self.roots:
            self.roots.append(process)
        if process.pgid != process.pid or _is_callers(process.pgid):
            self._take_pipeline(process, _native.in_group(process.pgid))
        elif process.is_alive():
            self.groups.append(process.pgid)
        else:
            self._take_group(process.pgid, _native.in_group(process.pgid))

    def _take_group(self, pgid: int, group: list[Process]) -> None:
        if _is_callers(pgid):
            self.notes.append(f"group {pgid} is this command's own, and is left alone")
        elif group:
            self.groups.append(pgid)
            self.roots += [each for each in tops(group) if each not in self.roots]

    def _take_pipeline(self, process: Process, group: list[Process]) -> None:
        """The group is a launcher's, and may hold other runs."""
        tree = {process, *_native.descendants(process)}
        above = {*lineage_of(process)[:-1], *_native.lineage()}
        pipes = Pipes({*group, *tree})
        parent = _native.parent_of(process)
        inherited_input = (
            parent is not None and _native.streams_of(parent)[0] == _native.streams_of(process)[0]
        )
        taken = tree | (set() if inherited_input else pipes.upstream([process]) - above)
        readers = pipes.downstream(tree) - above
        taken |= {reader for reader in readers if pipes.upstream([reader]) <= taken | readers}
        self.roots += [each for each in tops(taken) if each not in self.roots]
        if others := [label(each) for each in group if each not in taken and each not in above]:
            self.notes.append(
                f"also in group {process.pgid}, perhaps other runs, and left alone: {some(others)}"
            )

    def _name_group(self, run: Run, pgid: int) -> None:
        """A script that asks for the group before `setsid` has run records its own, which may hold other runs."""
        if any(root.pgid == pgid for root in self.roots):
            return  # Its other members have been named with the pipeline.
        leader = lookup(pgid)
        if _is_callers(pgid) or any(each.pgid == pgid for root in self.roots for each in lineage_of(root)):
            self.notes.append(f"group {pgid} is the launcher's, and is left alone")
        elif not leader or _predates(leader, min(run.written, run.env_written)):
            self.doubtful |= dict.fromkeys(_native.in_group(pgid), _IN_GROUP)

    def _name_orphans(self, written: float, other_runs: Callable[[], Container[int]]) -> None:
        """Under job control `setsid` forks, so the pid that a script records may have gone at once."""
        everything = _native.scan(uid=os.geteuid())
        as_old = [each for each in everything if abs(each.start_time - written) <= _CLOCK_SLACK]
        own = _native.lineage()
        orphans = [each for each in ParentCache().under_init(as_old) if each not in own and each.pid != 1]
        orphans = [
            each for each in orphans if not programs.serves_others(each) and each.comm != programs.SUPERVISOR
        ]
        known = other_runs() if orphans else ()
        self.doubtful |= {each: _AS_OLD for each in orphans if each.pid not in known}


def unmarked_orphans(supervisor: Process) -> list[Process]:
    """What `run` has adopted as a subreaper, and which has lost the mark: through `su`, or by lifting its limits."""
    children = [each for each in _native.children_of(supervisor) if each.is_alive() and mark_of(each) is None]
    return [each for each in children if not programs.serves_others(each) and each not in _native.lineage()]


def _without_ports(pids: list[int]) -> list[int]:
    """A server that writes its port below its pid leaves what looks like a list."""
    if len(pids) < 2 or not (first := lookup(pids[0])):
        return pids
    from .._base.ports import listeners

    held = {
        end for each in (first, *_native.descendants(first)) for end in _native.descriptors_of(each).values()
    }
    ports = {port for port, sockets in listeners().items() if any(f"socket:[{it}]" in held for it in sockets)}
    return [pids[0], *(pid for pid in pids[1:] if pid not in ports)]


def _is_callers(pgid: int) -> bool:
    return any(process.pgid == pgid for process in _native.lineage())


def _may_be_another_nodes(run: Run, process: Process) -> bool:
    """On any node, some old process may hold the pid. One that started as the file was written is the run."""
    return run.may_be_foreign and process.start_time < run.written - _CLOCK_SLACK


def _predates(process: Process, written: float) -> bool:
    return process.start_time <= written + _CLOCK_SLACK
