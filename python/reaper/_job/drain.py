"""Reads the output pipes of a job whose owner has died, so that it can log its save without dying of SIGPIPE."""

from __future__ import annotations

import os
import select
from time import sleep

from .. import _native
from .._base.pipes import is_pipe
from .._native import Process, descriptors_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_CHECK_TIME = 0.05


def drain(writers: Iterable[Process], guardian: Process) -> None:
    """The guardian has kept the owner's pipes from breaking so far. Other pipes may have no reader at all."""
    held = {pipe: f"/proc/{guardian.pid}/fd/{fd}" for fd, pipe in descriptors_of(guardian).items() if fd > 2}
    outputs = {
        pipe: f"/proc/{each.pid}/fd/{fd}"
        for each in writers
        for fd, pipe in descriptors_of(each).items()
        if fd in (1, 2)
    }
    opened: dict[int, str] = {}
    for pipe, path in (outputs | held).items():
        try:
            if is_pipe(pipe) and (pipe in held or _has_no_reader(path)) and _has_descriptors_to_spare(opened):
                opened[os.open(path, os.O_RDONLY | os.O_NONBLOCK)] = pipe
        except OSError:
            pass
    if opened:
        from threading import Thread

        try:
            Thread(target=_discard, args=(opened,), daemon=True).start()
        except RuntimeError:
            pass  # They are left undrained: done in place, it would keep the ladder from starting.


def _has_descriptors_to_spare(opened: dict[int, str]) -> bool:
    """The ladder comes first."""
    return len(opened) + 48 < os.sysconf("SC_OPEN_MAX")


def _has_no_reader(path: str) -> bool:
    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as end:
        poller = select.poll()
        poller.register(end, select.POLLERR)
        return bool(poller.poll(0))


def _discard(pipes: dict[int, str]) -> None:
    """The owner may have handed a pipe on to a `tee`, from which nothing must be taken while it lives.

    This runs until the process exits, which the ladder's deadlines see to.
    """
    poller = select.poll()
    for descriptor in pipes:
        poller.register(descriptor, select.POLLIN)
    while not any(events & select.POLLIN for _, events in poller.poll()):
        sleep(_CHECK_TIME)  # Only a pipe with text is worth the scan.
    inputs = {it: _native.streams_of(it)[0] for it in _native.scan(uid=os.geteuid())}
    readers = {stdin: process for process, stdin in inputs.items() if stdin}
    while True:
        read_any = False
        for descriptor, _ in poller.poll():
            if (reader := readers.get(pipes[descriptor])) and reader.is_alive():
                continue
            try:
                if os.read(descriptor, 1 << 16):
                    read_any = True
                else:
                    poller.unregister(descriptor)
            except BlockingIOError:
                pass
        if not read_any:
            sleep(_CHECK_TIME)
