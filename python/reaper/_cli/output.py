"""Writing for people and for programs. Nothing here fails: a closed stream must not stop a clean-up."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from .._base.log import printable

STDOUT, STDERR = 1, 2
DIM, BOLD, RED, YELLOW = "2", "1", "31", "33"


def _encoding() -> str:
    return str(getattr(sys.stdout, "encoding", "ascii"))


def write(stream: int, text: str) -> None:
    if (sys.stdout if stream == STDOUT else sys.stderr) is None:
        return  # It was closed at the start, so its number may be some other file's by now.
    rest = memoryview(text.encode(_encoding(), "backslashreplace"))
    try:
        while rest:
            rest = rest[os.write(stream, rest) :]
    except OSError:
        pass


def say(line: str) -> None:
    write(STDOUT, printable(line) + "\n")


def note(line: str) -> None:
    write(STDERR, printable(line) + "\n")


def document(content: object) -> None:
    import json

    write(STDOUT, json.dumps(content) + "\n")


def show_steps() -> None:
    """Has the library's log reach standard error from INFO on. Its warnings do so anyway."""
    import logging

    logging.raiseExceptions = False
    logging.basicConfig(level=logging.INFO, format="reaper: %(message)s")


def clock(seconds: float) -> str:
    """A span of time in its two largest units."""
    whole = int(seconds)
    for large, small, size, ratio in (("d", "h", 86400, 24), ("h", "m", 3600, 60), ("m", "s", 60, 60)):
        if whole >= size:
            return f"{whole // size}{large}{whole % size * ratio // size:02}{small}"
    return f"{whole}s"


class Screen:
    """What a stream can show. Only a terminal has a width, or colour."""

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.is_terminal = os.isatty(stream)
        self.width = (os.get_terminal_size(stream).columns or 80) if self.is_terminal else None
        self.unicode = _encoding().lower().startswith("utf")
        self._colour = (
            self.is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )

    def paint(self, style: str | None, text: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and style and text else text

    def cut(self, text: str, used: int = 0) -> str:
        """Shortens printable text to what is left of the line after `used` columns."""
        if self.width is None:
            return text
        room, ellipsis = max(0, self.width - used), "…" if self.unicode else ">"
        if text.isascii():
            return text if len(text) <= room else text[: room - 1] + ellipsis if room else ""
        from unicodedata import combining, east_asian_width

        fits = columns = 0
        for at, character in enumerate(text):
            columns += 0 if combining(character) else 2 if east_asian_width(character) in "WF" else 1
            if columns > room:
                return text[:fits] + ellipsis if room else ""
            fits = at + 1 if columns < room else fits
        return text

    def show(self, lines: Iterable[str]) -> None:
        write(self.stream, "".join(f"{line}\n" for line in lines))
