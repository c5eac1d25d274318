"""Turns what callers and records name into `Process` identities, and finds their ancestors."""

from __future__ import annotations

import os
import sys

from .. import _native
from .._native import Process, identity_of, parent_of
from .deadline import is_readable
from .log import label

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio.subprocess
    import multiprocessing.process
    import subprocess
    from collections.abc import Collection, Container, Iterable, Sequence
    from typing import Any, TypeAlias

    Identity: TypeAlias = tuple[int, int]
    """A pid, and the clock ticks from boot to the start of its process."""
    Target: TypeAlias = (
        int
        | Process
        | subprocess.Popen[Any]
        | multiprocessing.process.BaseProcess
        | asyncio.subprocess.Process
    )

_INITS = frozenset(("catatonit", "docker-init", "dumb-init", "init", "systemd", "tini"))


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` without the import: there can be no instance before its module is loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def one_or_many(value: Any) -> list[Any]:
    return list(value) if hasattr(value, "__iter__") and not isinstance(value, str | bytes) else [value]


def caller() -> Process:
    return Process(os.getpid())


def lookup(pid: int) -> Process | None:
    """None for a process that has gone or is hidden."""
    try:
        return Process(pid)
    except (ProcessLookupError, PermissionError, ValueError):
        return None


def refreshed(process: Process) -> Process:
    """A new snapshot of it, unless it has gone."""
    fresh = lookup(process.pid)
    return fresh if fresh and fresh == process else process


def recall(identity: Identity | None) -> Process | None:
    """The process with a recorded identity, if it still holds its pid."""
    process = lookup(identity[0]) if identity else None
    if not (process and identity) or identity_of(process) == identity:
        return process
    # A start time is shifted by the time namespace of whoever reads it. The record may be from the process's.
    shift = _clock_offset(process.pid) - _clock_offset(os.getpid())
    return process if shift and abs(identity_of(process)[1] + shift - identity[1]) < 1 else None


def _clock_offset(pid: int) -> float:
    """In clock ticks. Linux before 5.6 has no time namespaces."""
    try:
        with open(f"/proc/{pid}/timens_offsets") as offsets:
            _, seconds, nanoseconds = offsets.readlines()[1].split()
    except (OSError, IndexError):
        return 0
    return (int(seconds) + int(nanoseconds) / 1e9) * os.sysconf("SC_CLK_TCK")


def is_running(identity: Identity | None) -> bool:
    process = recall(identity)
    return process is not None and process.is_alive()


class ParentCache:
    """Parents and ancestors, each read once. It is good for one look at the node."""

    def __init__(self) -> None:
        self._by_pid: dict[int, Process | None] = {0: None}

    def parent(self, process: Process) -> Process | None:
        if process.ppid not in self._by_pid:
            self._by_pid[process.ppid] = parent_of(process)
        return self._by_pid[process.ppid]

    def with_ancestors(self, processes: Iterable[Process], without: Container[Process] = ()) -> list[Process]:
        """Parents before children. A chain ends at the first process that is in `without`."""
        ordered: dict[Process, None] = {}
        for process in processes:
            chain: dict[Process, None] = {}
            link: Process | None = process
            while link and link not in ordered and link not in without and link not in chain:
                chain[link] = None
                link = self.parent(link)
            ordered.update(dict.fromkeys(reversed(chain)))
        return list(ordered)

    def under_init(self, processes: Sequence[Process]) -> list[Process]:
        """Those whose parent is an init, which mostly means that the one that started them has died."""
        ordinary = {each.pid for each in processes if each.pid != 1 and each.comm not in _INITS}
        return [each for each in processes if each.ppid not in ordinary and self.is_under_init(each)]

    def is_under_init(self, process: Process) -> bool:
        return process.ppid == 1 or is_init(self.parent(process))


def is_init(process: Process | None) -> bool:
    """Whether it is a program whose job it is to adopt orphans."""
    return process is not None and process.comm in _INITS


def lineage_of(process: Process) -> list[Process]:
    """Its ancestors from the top down, and last the process itself."""
    return ParentCache().with_ancestors([process])


def tops(processes: Collection[Process]) -> list[Process]:
    """Those whose parent is not among them."""
    pids = {process.pid for process in processes}
    return [process for process in processes if process.ppid not in pids]


def resolve(target: Any) -> Process | None:
    """None if it has gone. A child's exit status is left for its owner to take."""
    if isinstance(target, Process):
        return target
    if isinstance(target, int) and not is_a(target, "signal", "Signals"):
        try:
            return Process(target)
        except ProcessLookupError:
            return None
    if is_a(target, "subprocess", "Popen") or is_a(target, "asyncio.subprocess", "Process"):
        process = lookup(target.pid)
        return process if process and process.ppid == os.getpid() and target.returncode is None else None
    if is_a(target, "multiprocessing.process", "BaseProcess"):
        child = target._popen
        process = lookup(child.pid) if child else None
        if not process or child.returncode is not None:
            return None
        # A forkserver collects its children at once, and says so on the sentinel.
        return process if process.ppid == os.getpid() or not is_readable(child.sentinel) else None
    hint = ": pass its .pid" if hasattr(target, "pid") else ""
    raise TypeError(f"{target!r} is not a pid, a reaper.Process, a Popen or the like{hint}")


def refuse_untouchable(processes: Sequence[Process]) -> None:
    lineage = _native.lineage()
    for process in processes:
        if process == lineage[0]:
            what = "the caller itself"
        elif process in lineage:
            what = "an ancestor of the caller"
        elif process.pid == 1:
            what = "the init process"
        elif _native.is_kernel_thread(process):
            what = "a kernel thread"
        else:
            continue
        raise ValueError(f"refusing to stop {label(process)}: it is {what}")
