"""Starts a command that carries a mark from its first instruction, in a session of its own.

The session keeps a Ctrl-C, or a signal to the owner's group, from reaching the command before its Reaper
does. The mark is set by a small program that then becomes the command: see src/helper/exec.rs.
"""

from __future__ import annotations

import os

from .._base.deadline import is_readable
from .._base.helpers import HELPER, above_stdio
from .._base.process import caller
from .._native import set_mark

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio.subprocess
    from collections.abc import Callable
    from subprocess import Popen
    from typing import Any

_EXEC_TIME = 2.0
_writers: set[int] = set()
"""The ends of pipes that helpers report on. A fork that kept one would look like an exec that hangs."""


def _close_after_fork() -> None:
    while _writers:
        os.close(_writers.pop())


os.register_at_fork(after_in_child=_close_after_fork)


def spawn_marked(args: Any, mark: int, options: dict[str, Any]) -> Popen[Any]:
    """As `Popen(args, **options)`."""
    import subprocess

    with _Launch(args, mark, options) as launch:
        popen = subprocess.Popen(launch.command, **options)
    popen.args = args
    if launch.error:
        with popen:
            raise launch.error
    return popen


async def aspawn_marked(args: Any, mark: int, options: dict[str, Any]) -> asyncio.subprocess.Process:
    """As `asyncio.create_subprocess_exec(*args, **options)`."""
    import asyncio

    if not options.get("close_fds", True):
        # The helper's descriptors stay open across an await, and the next command would inherit them.
        options["preexec_fn"] = options.get("preexec_fn") or (lambda: None)
    with _Launch(args, mark, options) as launch:
        process = await asyncio.create_subprocess_exec(*launch.command, **options)
    if launch.error:
        await process.communicate()
        raise launch.error
    return process


class _Launch:
    """Rewrites a command and its `options`. On leaving the block, any child that was started carries the mark."""

    def __init__(self, args: Any, mark: int, options: dict[str, Any]) -> None:
        self.command = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
        self.error: OSError | None = None
        """Why the command could not be executed."""
        if options.pop("shell", False):
            self.command = [options.pop("executable", None) or "/bin/sh", "-c", *self.command]
        if not self.command:
            raise ValueError("there is no command to spawn")
        self._mark = mark
        self._options = options
        self._program = os.fspath(options.get("executable") or self.command[0])
        self._opened: list[int] = []

    def __enter__(self) -> _Launch:
        options = self._options
        own_session = "start_new_session" not in options and options.get("process_group") is None
        if function := options.get("preexec_fn"):
            # It may close or reuse the helper's descriptors. But then Python runs in the child anyway.
            options["preexec_fn"] = lambda: _prepare(function, self._mark, own_session=own_session)
            return self
        options.setdefault("start_new_session", own_session)
        try:
            self._use_helper()
        except BaseException:
            self._close()
            raise
        return self

    def _use_helper(self) -> None:
        options, name = self._options, os.fsdecode(self._program)
        folders = [""] if "/" in name else os.get_exec_path(options.get("env"))
        paths = [os.path.join(folder, name) for folder in folders]
        self._opened += os.pipe()
        # Through a descriptor, the helper runs even for a `user` who cannot reach its folder.
        self._opened.append(os.open(HELPER, os.O_PATH))
        _, writer, helper = self._opened = list(map(above_stdio, self._opened))
        _writers.add(writer)
        if options.get("close_fds", True) or options.get("pass_fds"):
            options["pass_fds"] = (*options.get("pass_fds", ()), writer, helper)
        else:
            os.set_inheritable(writer, True)
            os.set_inheritable(helper, True)
        numbers = map(str, (self._mark, writer, helper, len(paths)))
        self.command = ["reaper-helper", "exec", *numbers, *paths, *self.command]
        options["executable"] = f"/proc/self/fd/{helper}"

    def __exit__(self, *_: object) -> None:
        try:
            if self._opened:
                self._close_at(1)
                if errno := _read_until_closed(self._opened[0]):
                    self.error = OSError(int(errno), os.strerror(int(errno)), self._program)
        finally:
            self._close()

    def _close(self) -> None:
        while self._opened:
            self._close_at(-1)

    def _close_at(self, place: int) -> None:
        _writers.discard(self._opened[place])
        os.close(self._opened.pop(place))


def _prepare(preexec_fn: Callable[[], object], mark: int, *, own_session: bool) -> None:
    """Runs in the child. The function may choose a group or a session itself."""
    group = os.getpgrp()
    set_mark(caller(), mark)
    preexec_fn()
    if own_session and os.getpgrp() == group:
        os.setsid()


def _read_until_closed(descriptor: int) -> bytes:
    """Gives up if the exec hangs, or another thread's child has taken the pipe's other end along."""
    text = b""
    try:
        while is_readable(descriptor, _EXEC_TIME) and (more := os.read(descriptor, 64)):
            text += more
    except BaseException:
        is_readable(descriptor, _EXEC_TIME)
        raise
    return text
