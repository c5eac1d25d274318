"""Starts a command that carries a mark from its first instruction. See src/helper/exec.rs."""

from __future__ import annotations

import os

from .._base.deadline import is_readable
from .._base.helpers import HELPER, above_stdio

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen
    from typing import Any

_EXEC_TIME = 2.0


def spawn_marked(args: Any, mark: int, options: dict[str, Any]) -> tuple[Popen[Any], bool]:
    """`Popen(args, **options)`, and whether the kernel allowed the mark."""
    import subprocess

    words = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    program = options.pop("executable", None)
    if options.pop("shell", False):
        words = [program or "/bin/sh", "-c", *words]
    if not words:
        raise ValueError("there is no command to spawn")
    program = os.fspath(program or words[0])
    name = os.fsdecode(program)
    folders = [""] if "/" in name else os.get_exec_path(options.get("env"))
    paths = [os.path.join(folder, name) for folder in folders]

    opened: list[int] = []
    try:
        opened += os.pipe()
        # Through a descriptor, the helper runs even for a `user` who cannot reach its folder.
        opened.append(os.open(HELPER, os.O_PATH))
        reader, writer, helper = opened = list(map(above_stdio, opened))
        if options.get("close_fds", True) or options.get("pass_fds"):
            options["pass_fds"] = (*options.get("pass_fds", ()), writer, helper)
        else:
            os.set_inheritable(writer, True)
            os.set_inheritable(helper, True)
        numbers = map(str, (mark, writer, helper, len(paths)))
        command = ["reaper-helper", "exec", *numbers, *paths, *words]
        try:
            popen = subprocess.Popen(command, executable=f"/proc/self/fd/{helper}", **options)
        finally:  # Even when interrupted, it returns only once any child carries the mark.
            os.close(opened.pop(1))
            answer = _read_until_closed(reader).split()
        popen.args = args
    finally:
        for descriptor in opened:
            os.close(descriptor)
    if answer and answer[-1].isdigit():
        with popen:
            raise OSError(int(answer[-1]), os.strerror(int(answer[-1])), program)
    return popen, not answer


def _read_until_closed(descriptor: int) -> bytes:
    """Gives up if the exec hangs, or a fork in another thread has taken the pipe's other end along."""
    text = b""
    try:
        while is_readable(descriptor, _EXEC_TIME) and (more := os.read(descriptor, 64)):
            text += more
    except BaseException:
        is_readable(descriptor, _EXEC_TIME)
        raise
    return text
