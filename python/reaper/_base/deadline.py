"""Deadlines, and calls that cannot outstay one.

A call into a hung file system or a user's callback cannot be interrupted. So it runs in a thread that
can be left behind.
"""

from __future__ import annotations

from time import monotonic, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    R = TypeVar("R")
    T = TypeVar("T")

_LONGEST_WAIT = 1e6  # What poll() and locks can be asked for, unlike infinity.
_HELD_UP = 0.05


class Deadline:
    """A moment so many seconds from now."""

    def __init__(self, seconds: float) -> None:
        self._began = monotonic()
        self._end = self._began + seconds

    @property
    def elapsed(self) -> float:
        return monotonic() - self._began

    @property
    def left(self) -> float:
        return max(0.0, min(self._end - monotonic(), _LONGEST_WAIT))

    @property
    def left_exactly(self) -> float:
        """For the guardian, which can wait for longer than one call can."""
        return max(0.0, min(self._end - monotonic(), 1e12))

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


class Call:
    """A function running in a thread of its own. Where no thread can be had, it runs in place."""

    def __init__(self, name: str, function: Callable[[], object]) -> None:
        import threading

        self.name = name
        self.done = False
        self.result: Any = None
        self.error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(function,), name="reaper-call", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._run(function)

    def _run(self, function: Callable[[], object]) -> None:
        try:
            self.result = function()
        except BaseException as error:
            self.error = error
        self.done = True

    def wait(self, seconds: float) -> bool:
        if self._thread.is_alive():
            self._thread.join(Deadline(seconds).left)
        return self.done

    def outcome(self, seconds: float) -> Any:
        """Returns or raises what the function did, or raises TimeoutError."""
        if not self.wait(seconds):
            raise TimeoutError(f"{self.name} did not answer in time")
        if self.error:
            raise self.error
        return self.result


def call_with_deadline(seconds: float, name: str, function: Callable[[], T]) -> T:
    result: T = Call(name, function).outcome(seconds)
    return result


def map_with_deadline(
    name: str, items: Sequence[T], function: Callable[[T], R], deadline: Deadline
) -> dict[int, R]:
    """Maps `function` over `items` in a thread, and starts another whenever one is held up.

    Returns, by place, the results that were there in time.
    """
    from collections import deque

    waiting = deque(enumerate(items))
    results: dict[int, R] = {}

    def work() -> None:
        while True:
            try:
                place, item = waiting.popleft()
            except IndexError:
                return
            results[place] = function(item)

    calls: list[Call] = []
    finished = 0
    while waiting and deadline.left:
        if len(results) == finished or calls[-1].done:
            calls.append(Call(name, work))
        finished = len(results)
        calls[-1].wait(_HELD_UP)
    for call in calls:
        if call.wait(deadline.left):
            call.outcome(0)
    return dict(results)
