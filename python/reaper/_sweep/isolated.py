"""Runs a function in a process of its own.

A thread that is stuck in a driver or a file system keeps its whole process from exiting. A process
that is stuck can be left behind.
"""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Callable
from functools import partial

from .._base import helpers as _child
from .._base.calls import Call
from .._base.deadline import Deadline, is_readable
from .._base.process import resolve
from .._job.functions import reap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, TypeVar

    T = TypeVar("T")

_ANSWER = b"\0answer\0"  # A driver may print before it.
_EXIT_TIME = 0.2


def run(
    command: list[str], environment: dict[str, str], seconds: float, given: bytes = b""
) -> tuple[int | None, bytes]:
    """Returns the exit status, if there is one yet, and all that was printed.

    Unlike `subprocess.run`, it does not wait for a child that cannot die.
    """
    import subprocess

    deadline, text = Deadline(seconds), bytearray()
    pipe = subprocess.PIPE
    child = subprocess.Popen(
        command, env=environment, cwd="/", stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
    )
    assert child.stdin and child.stdout
    Call("input", partial(_feed, child.stdin, given))
    try:
        while deadline.left and is_readable(child.stdout.fileno(), deadline.left):
            if not (more := os.read(child.stdout.fileno(), 1 << 16)):
                if process := resolve(child):
                    process._wait(_EXIT_TIME)
                return child.poll(), bytes(text)
            text += more
        raise TimeoutError(f"no answer in {seconds:g} s")
    finally:
        child.stdout.close()
        if child.poll() is None:
            reap(child, grace=0, kill_wait=_EXIT_TIME)
            child.poll()


def _feed(stream: IO[bytes], text: bytes) -> None:
    with stream:
        stream.write(text)


def call(function: Callable[..., T], *arguments: Any, seconds: float) -> T:
    """Arguments and result are plain values. Raises ValueError if the function did, and else OSError."""
    command, environment = _child.python(__name__)
    question = marshal.dumps((function.__module__, function.__name__, arguments))
    # The last words tell other sweeps to leave it alone.
    _, printed = run([*command, "reaper", "sweep"], {**os.environ, **environment}, seconds, question)
    noise, answered, answer = printed.partition(_ANSWER)
    if not answered:
        raise OSError(f"its process died: {os.fsdecode(noise[-200:]).strip()}")
    kind, value = marshal.loads(answer)
    if kind != "result":
        raise (ValueError if kind == "ValueError" else OSError)(value)
    result: T = value
    return result


def main() -> None:
    module, name, arguments = marshal.loads(sys.stdin.buffer.read())
    try:
        __import__(module)
        answer = ("result", getattr(sys.modules[module], name)(*arguments))
    except Exception as error:
        answer = (type(error).__name__, str(error))
    sys.stdout.buffer.write(_ANSWER + marshal.dumps(answer))
    sys.stdout.flush()
    os.closerange(0, 3)  # With a thread stuck, exiting would not close them.
    os._exit(0)
