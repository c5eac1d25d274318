"""The programs that work for reaper: its native helper, fresh interpreters, and other people's commands."""

from __future__ import annotations

import os
import sys

from .._native import descendants, send, wait_for
from .deadline import Call, Deadline, is_readable
from .process import resolve

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
HELPER = os.path.join(_PACKAGE, "reaper-helper")

_BOOT = (
    "import os, sys; sys.path[:] = [*filter(None, sys.path), *os.environ['REAPER_PATH'].split(':')]; "
    "from {} import main; main()"
)
_PASSED_ON = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PYTHONHOME")
_EXIT_TIME = 0.2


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


def run(
    command: list[str], environment: dict[str, str], seconds: float, given: bytes = b""
) -> tuple[int | None, bytes]:
    """Returns the exit status, if there is one yet, and all that was printed. Raises TimeoutError.

    Unlike `subprocess.run`, it does not wait for a child that cannot die.
    """
    import signal
    import subprocess

    deadline, text, pipe = Deadline(seconds), bytearray(), subprocess.PIPE
    child = subprocess.Popen(
        command,
        env=environment,
        cwd="/",
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    stdin, stdout, process = child.stdin, child.stdout, resolve(child)
    assert stdin and stdout

    def feed() -> None:
        with stdin:
            stdin.write(given)

    Call("input", feed)
    try:
        while deadline.left and is_readable(stdout.fileno(), deadline.left):
            if not (more := os.read(stdout.fileno(), 1 << 16)):
                if process:
                    wait_for(process, _EXIT_TIME)
                return child.poll(), bytes(text)
            text += more
        raise TimeoutError(f"no answer in {round(seconds):g} s")
    finally:
        stdout.close()
        if process and child.poll() is None:
            for each in (*descendants(process), process):
                send(each, signal.SIGKILL)
            wait_for(process, _EXIT_TIME)
            child.poll()
