"""Shows what a long wait is waiting for."""

from __future__ import annotations

from time import monotonic

from .._base.log import count, label, printable, some
from .._job.job import Members
from . import output


class Progress:
    """One line that is redrawn on a terminal; an occasional one in a log."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._screen = output.Screen(output.STDERR)
        self._next = monotonic() + (0.5 if self._screen.is_terminal else 2)
        self._pause = 0.25 if self._screen.is_terminal else 5.0
        self._drawn = False

    def show(self, left: float) -> None:
        if monotonic() < self._next or not (living := self._members.tree.living()):
            return
        self._next = monotonic() + self._pause
        names = some(list(map(label, living)), 5)
        line = f"waiting for {count(len(living), 'process')}, {output.clock(left)} left: {names}"
        if self._screen.is_terminal:
            output.write(output.STDERR, f"\r{self._screen.cut(printable(line), 1)}\x1b[K")
            self._drawn = True
        else:
            output.note(line)
            self._pause = min(self._pause * 2, 60)

    def clear(self) -> None:
        if self._drawn:
            output.write(output.STDERR, "\r\x1b[K")
