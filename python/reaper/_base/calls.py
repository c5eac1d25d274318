"""Calls that cannot outstay a deadline, because they run in threads that can be left behind."""

from __future__ import annotations

from .deadline import Deadline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    R = TypeVar("R")
    T = TypeVar("T")

_HELD_UP = 0.05


class Call:
    """Where no thread can be had, the function runs at once."""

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


def within(seconds: float, name: str, function: Callable[[], T]) -> T:
    result: T = Call(name, function).outcome(seconds)
    return result


def relay(name: str, items: Sequence[T], function: Callable[[T], R], deadline: Deadline) -> dict[int, R]:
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
