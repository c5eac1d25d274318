"""Reads the output pipes of a job whose owner has died, so that it can log its save without dying of SIGPIPE."""

from __future__ import annotations

import os
import select
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from threading import Thread

from .. import _native
from .._base.pipes import is_pipe
from .._native import Process


def drain(writers: Iterable[Process], guardian: Process) -> None:
    """The guardian has kept the owner's pipes from breaking so far. Other pipes may have no reader at all."""
    held = {pipe: f"/proc/{guardian.pid}/fd/{fd}" for fd, pipe in guardian._descriptors().items()}
    outputs = {
        pipe: f"/proc/{each.pid}/fd/{fd}"
        for each in writers
        for fd, pipe in each._descriptors().items()
        if fd in (1, 2)
    }
    for pipe, path in (outputs | held).items():
        # With no thread to be had it is left undrained: done in place, it would keep the ladder from starting.
        with suppress(OSError, RuntimeError):
            if is_pipe(pipe) and (pipe in held or _has_no_reader(path)):
                Thread(target=_discard, args=(pipe, os.open(path, os.O_RDONLY)), daemon=True).start()


def _has_no_reader(path: str) -> bool:
    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as end:
        poller = select.poll()
        poller.register(end, select.POLLERR)
        return bool(poller.poll(0))


@cache
def _standard_inputs() -> list[tuple[str | None, Process]]:
    return [(process._streams()[0], process) for process in _native.scan(_native.Patterns([]), os.geteuid())]


def _discard(pipe: str, descriptor: int) -> None:
    """The owner may have handed the pipe on to a `tee`, from which nothing must be taken.

    This runs until the process exits, which the ladder's deadlines see to.
    """
    for stdin, reader in _standard_inputs():
        while stdin == pipe and not reader._wait(60):
            pass
    while os.read(descriptor, 1 << 16):
        pass
