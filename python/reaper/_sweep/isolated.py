"""Runs a function in a process of its own.

A thread that is stuck in a driver or a file system keeps its whole process from exiting. A process
that is stuck can be left behind.
"""

from __future__ import annotations

import os
import pickle
import sys

from .._base import helpers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

_ANSWER = b"\0answer\0"  # A driver may print before it.


def call(function: Callable[..., T], *arguments: Any, seconds: float) -> T:
    """Raises ValueError if the function did, and else OSError."""
    command, environment = helpers.python(__name__)
    # The last words tell other sweeps to leave it alone.
    _, printed = helpers.run(
        [*command, "reaper", "sweep"],
        {**os.environ, **environment},
        seconds,
        pickle.dumps((function, arguments)),
    )
    noise, answered, answer = printed.partition(_ANSWER)
    if not answered:
        raise OSError(f"its process died: {os.fsdecode(noise[-200:]).strip()}")
    result: T | Exception = pickle.loads(answer)
    if isinstance(result, Exception):
        raise result
    return result


def main() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        answer = function(*arguments)
    except Exception as error:
        answer = (ValueError if isinstance(error, ValueError) else OSError)(str(error))
    sys.stdout.buffer.write(_ANSWER + pickle.dumps(answer))
    sys.stdout.flush()
    os.closerange(0, 3)  # With a thread stuck, exiting would not close them.
    os._exit(0)
