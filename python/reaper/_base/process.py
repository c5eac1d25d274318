"""Turns what callers name into `Process` identities."""

from __future__ import annotations

import os
import sys

from .. import _native
from .._native import Process
from .deadline import is_readable
from .log import label

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio.subprocess
    import multiprocessing.process
    import subprocess
    from collections.abc import Collection, Iterator, Sequence
    from typing import Any, TypeAlias

    Target: TypeAlias = (
        int
        | Process
        | subprocess.Popen[Any]
        | multiprocessing.process.BaseProcess
        | asyncio.subprocess.Process
    )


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


def recall(identity: Sequence[int] | None) -> Process | None:
    """The process with a recorded identity, if it still holds its pid."""
    process = lookup(identity[0]) if identity else None
    return process if process and identity and process._identity == tuple(identity) else None


def is_running(identity: Sequence[int] | None) -> bool:
    process = recall(identity)
    return process is not None and process.is_alive()


def ancestors(process: Process) -> Iterator[Process]:
    """Parent first."""
    while parent := process._parent():
        yield parent
        process = parent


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
        elif process._kernel_thread:
            what = "a kernel thread"
        else:
            continue
        raise ValueError(f"refusing to stop {label(process)}: it is {what}")
