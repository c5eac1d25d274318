"""A Reaper's list of work, which forgets what has finished."""

from __future__ import annotations

from .._job.job import Members
from .._native import Process
from .tracked import FutureWork, ProcessWork, Work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_FEWEST_TO_PRUNE = 64


def gather(members: Members, work: Iterable[Work]) -> Members:
    """Names the processes of `work` to `members`."""
    roots = []
    members.tree.look_around_caller()
    for each in work:
        roots += each.roots()
        if each.mark:
            members.add_job(each.mark, each.root)
        if each.root and each.root.ppid != members.owner.pid and not each.root.is_alive():
            members.tree.look_everywhere()  # It was not ours, so who adopted its orphans is not known.
    members.add_roots(roots)
    return members


class Register:
    """Each change is one dict operation, so threads and signal handlers need no lock."""

    def __init__(self, retire: Callable[[int], None]) -> None:
        self._work: dict[object, Work] = {}
        self._retire = retire
        self._prune_at = _FEWEST_TO_PRUNE

    def all(self) -> list[Work]:
        return list(self._work.values())

    def find(self, like: Work) -> Work | None:
        """The entry for the same target, which may be named another way: by its pid, say."""
        known = self._work.get(_key(like)) or self._work.get(id(like.target))
        if known or not isinstance(like, ProcessWork):
            return known
        for each in reversed(self.all() if like.root is None else []):
            if each.target is like.target or (each.root and each.root.pid == like.target):
                return each
        return None

    def add(self, work: Work) -> None:
        if len(self._work) >= self._prune_at:
            self._prune()
        work.key = key = _key(work)
        self._work[key] = work
        if isinstance(work, FutureWork):
            entries = self._work
            work.target.add_done_callback(lambda _: entries.pop(key, None))

    def forget(self, work: Work) -> None:
        self._work.pop(work.key, None)
        if work.mark:
            self._retire(work.mark)

    def clear(self) -> None:
        self._work.clear()

    def _prune(self) -> None:
        self._prune_at = 1 << 62  # No other thread need start on it too.
        try:
            spent = [work for work in self.all() if work.spent()]
            in_use = _marks_in_use([work for work in spent if work.mark])
            for work in spent:
                if work.mark not in in_use:
                    if isinstance(work, ProcessWork):
                        work.tidy()
                    self.forget(work)
        finally:
            self._prune_at = max(_FEWEST_TO_PRUNE, 2 * len(self._work))


def _key(work: Work) -> Process | int:
    return work.root or id(work.target)


def _marks_in_use(work: list[Work]) -> set[int | None]:
    """The marks that something still carries. A job whose launcher has exited may be a running daemon."""
    if not work:
        return set()
    members = gather(Members(look_only=True), work)
    living = members.look()
    if not members.tree.settled or any(process._mark() is None for process in living):
        return {each.mark for each in work}
    return {mark for process in living for mark in members.marks_around(process)}
