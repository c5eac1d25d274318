"""Starts the programs that work for reaper: its native helper, and fresh interpreters."""

from __future__ import annotations

import os
import sys

from ._deadline import is_readable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen
    from typing import Any

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
HELPER = os.path.join(_PACKAGE, "reaper-helper")

_EXEC_TIME = 2.0
_BOOT = (
    "import os, sys; sys.path[:] = [*filter(None, sys.path), *os.environ['REAPER_PATH'].split(':')]; "
    "from {} import main; main()"
)
_PASSED_ON = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PYTHONHOME")


def python(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `module.main` without the caller's start-up code."""
    path = [os.path.dirname(_PACKAGE), *filter(os.path.isabs, sys.path)]
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    environment.update(REAPER_PATH=":".join(path), PYTHONUTF8=str(sys.flags.utf8_mode))
    return [sys.executable, "-S", "-c", _BOOT.format(module)], environment


def above_stdio(descriptor: int) -> int:
    """In a program whose standard streams are closed, a new descriptor could be taken for one of them."""
    if descriptor > 2:
        return descriptor
    import fcntl

    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)


def spawn(args: Any, mark: int, options: dict[str, Any]) -> tuple[Popen[Any], bool]:
    """`Popen(args, **options)`, with the mark set before the command's first instruction.

    Also says whether the kernel allowed the mark. See src/helper/exec.rs.
    """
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
