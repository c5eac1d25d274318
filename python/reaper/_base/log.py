"""Text for people: the `reaper` logger, and making other programs' text safe to show."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .._native import Process

listener: Callable[[str, bool], None] | None = None
"""The commands put this in the logger's place. It is given each message, and whether it is a warning."""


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
    if listener:
        listener(printable(message), False)
    # Nobody can be listening before logging has been imported, and importing it takes milliseconds.
    elif logging := sys.modules.get("logging"):
        logging.getLogger("reaper").info("%s", printable(message))


def warn(message: str, error: BaseException | None = None) -> None:
    if listener:
        listener(printable(message), True)
        return
    import logging

    logging.getLogger("reaper").warning("%s", printable(message), exc_info=error)
