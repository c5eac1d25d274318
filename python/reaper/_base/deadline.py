"""Waiting, for a known time."""

from __future__ import annotations

from time import monotonic, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LONGEST_WAIT = 1e6  # What poll() and locks can be asked for, unlike infinity.


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0.0, min(self._end - monotonic(), _LONGEST_WAIT))

    def wait_until(self, done: Callable[[], object], longest_pause: float = 0.01) -> bool:
        pause = 0.0002
        while not done():
            if not self.left:
                return False
            sleep(min(pause, self.left))
            pause = min(pause * 2, longest_pause)
        return True


def is_readable(descriptor: int, seconds: float = 0) -> bool:
    """Also true at the end of the stream."""
    import select

    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(seconds * 1000))
