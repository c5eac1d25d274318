"""Shows what a long wait is waiting for."""

from __future__ import annotations

from time import monotonic

from .._base.log import count, printable, some
from .._job.job import Job
from .._native import Fate
from . import output


class Progress:
    """One line that is redrawn on a terminal; an occasional one in a log."""

    def __init__(self) -> None:
        self._screen = output.Screen(output.STDERR)
        self._next = monotonic() + (0.5 if self._screen.is_terminal else 2)
        self._pause = 0.25 if self._screen.is_terminal else 5.0
        self._drawn = False

    def show(self, job: Job, left: float) -> None:
        if monotonic() < self._next or not (living := [it for it in job.members() if it.alive]):
            return
        self._next = monotonic() + self._pause
        waiting = {it.pid for it in living if it.fate == Fate.UNTOUCHED and it.waits_for}
        names = some([f"{it.pid} ({it.comm})" for it in living if it.pid not in waiting], 5)
        line = f"waiting for {count(len(living), 'process')}, {output.clock(left)} left: {names}"
        line += f", then {len(waiting)} more" if waiting else ""
        if self._screen.is_terminal:
            output.write(output.STDERR, f"\r{self._screen.cut(printable(line), 1)}\x1b[K")
            self._drawn = True
        else:
            output.note(line)
            self._pause = min(self._pause * 2, 60)

    def clear(self) -> None:
        if self._drawn:
            output.write(output.STDERR, "\r\x1b[K")
            self._drawn = False
