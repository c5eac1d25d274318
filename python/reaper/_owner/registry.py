"""A Reaper's list of what it tracks, which forgets what has finished."""

from __future__ import annotations

from .._job.job import Job
from .._native import Process
from .tracked import Tracked, TrackedFuture, TrackedProcess

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_FEWEST_TO_PRUNE = 64


class Registry:
    """Each change is one dict operation, so threads and signal handlers need no lock."""

    def __init__(self, retire: Callable[[int], None]) -> None:
        self._tracked: dict[object, Tracked] = {}
        self._retire = retire
        self._prune_at = _FEWEST_TO_PRUNE

    def all(self) -> list[Tracked]:
        return list(self._tracked.values())

    def find(self, like: Tracked) -> Tracked | None:
        """The entry for the same target, which may be named another way: by its pid, say."""
        known = self._tracked.get(_key(like)) or self._tracked.get(id(like.target))
        if known or not isinstance(like, TrackedProcess):
            return known
        for each in reversed(self.all() if like.root is None else []):
            if each.target is like.target or (each.root and each.root.pid == like.target):
                return each
        return None

    def add(self, tracked: Tracked) -> None:
        if len(self._tracked) >= self._prune_at:
            self._prune()
        tracked.key = key = _key(tracked)
        self._tracked[key] = tracked
        if isinstance(tracked, TrackedFuture):
            entries = self._tracked
            tracked.target.add_done_callback(lambda _: entries.pop(key, None))

    def forget(self, tracked: Tracked) -> None:
        self._tracked.pop(tracked.key, None)
        if tracked.mark:
            self._retire(tracked.mark)

    def clear(self) -> None:
        self._tracked.clear()

    def _prune(self) -> None:
        """A job whose command has exited may be a running daemon, and stays while anything carries its mark."""
        self._prune_at = 1 << 62  # No other thread need start on it too.
        try:
            spent = [each for each in self.all() if each.spent()]
            marked = [each for each in spent if each.mark]
            in_use = Job.of_tracked(marked).marks_in_use() if marked else set()
            for each in spent:
                if not each.mark or (in_use is not None and each.mark not in in_use):
                    if isinstance(each, TrackedProcess):
                        each.tidy()
                    self.forget(each)
        finally:
            self._prune_at = max(_FEWEST_TO_PRUNE, 2 * len(self._tracked))


def _key(tracked: Tracked) -> Process | int:
    return tracked.root or id(tracked.target)
