"""Text for people: the `reaper` logger, and making other programs' text safe to show."""

from __future__ import annotations

import sys

from .._native import SIGTERM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._native import Process


def printable(text: str) -> str:
    """Escapes control characters and stray bytes, which could drive a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escaped(character) for character in text)


def _escaped(character: str) -> str:
    stray_byte = ord(character) - 0xDC00
    return f"\\x{stray_byte:02x}" if 0x80 <= stray_byte <= 0xFF else ascii(character)[1:-1]


def label(process: Process) -> str:
    return f"{process.pid} ({process.comm})"


def some(names: Sequence[object], most: int = 10) -> str:
    """A list that stays short."""
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number} {noun if number == 1 else plural}"


def info(message: str) -> None:
    # Nobody can be listening before logging has been imported, and importing it takes milliseconds.
    if get_logger := getattr(sys.modules.get("logging"), "getLogger", None):  # It may be half imported.
        get_logger("reaper").info("%s", printable(message))


def warn(message: str, error: BaseException | None = None) -> None:
    import logging

    logging.getLogger("reaper").warning("%s", printable(message), exc_info=error)


def cause(error: Exception) -> str:
    """An error as a person would put it."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def signal_name(number: int) -> str:
    if number == SIGTERM:
        return "SIGTERM"
    import signal

    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def ending(status: int) -> str:
    """How a process ended, given its `returncode`."""
    return f"exited with status {status}" if status >= 0 else f"was ended by {signal_name(-status)}"
