"""Which marks belong to a tree. A mark is a random number that a job's processes all carry."""

from __future__ import annotations

import os

from .._base.process import is_running
from .._native import FIRST_MARK, LAST_MARK
from . import records as _records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from .records import Record

issued: dict[int, Record] = {}
"""The marks that this process has issued, which need no reading."""


def new_mark() -> int:
    return FIRST_MARK + int.from_bytes(os.urandom(8), "big") % (LAST_MARK - FIRST_MARK)


class Marks:
    """The marks that one search has met, and those of them that are its own."""

    def __init__(self, owner: tuple[int, int]) -> None:
        self.ours: set[int] = set()
        self.disowned: set[int] = set()
        self.users = {os.geteuid()}
        """Whose records are read."""
        self._owner = owner
        self._met: dict[int, Record | None] = {}

    def chain(self, mark: int | None) -> Iterator[int]:
        """A mark, then the marks that enclose it."""
        seen = set()
        while mark is not None and mark not in seen:
            yield mark
            seen.add(mark)
            if mark not in self._met:
                number = mark
                records = (_records.load_mark(number, uid) for uid in self.users)
                self._met[mark] = issued.get(mark) or next(filter(None, records), None)
            mark = (self._met[mark] or {}).get("enclosing")

    def claim(self, met: Iterable[int], includes: Callable[[tuple[int, int]], bool]) -> list[tuple[int, int]]:
        """Returns the marks that turn out to be ours, each with the user whose record says so."""
        for mark in met:
            list(self.chain(mark))
        claimed = []
        for mark, record in self._met.items():
            undecided = mark not in self.ours and mark not in self.disowned
            if record and undecided and self._belongs(record, includes):
                self.ours.add(mark)
                claimed.append((mark, record["uid"]))
        return claimed

    def _belongs(self, record: Record, includes: Callable[[tuple[int, int]], bool]) -> bool:
        """It was issued for a member or by one, or inside one of ours by somebody who has died since."""
        root, owner = record.get("root"), tuple(record["owner"])
        if (root and includes(tuple(root))) or includes(owner):
            return True
        return record.get("enclosing") in self.ours and (owner == self._owner or not is_running(owner))
