"""Which marks are a job's. A mark is a random number that all of a job's processes carry.

Jobs nest, and a process carries only the innermost mark. The record of each names the one around it.
"""

from __future__ import annotations

import os

from .._base.process import is_running
from . import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from .._base.process import Identity
    from .records import MarkRecord

in_memory: dict[int, MarkRecord] = {}
"""The records that need no file: those that this process has issued, or its guardian has handed it."""


class Marks:
    """The marks that one job has met, and those of them that are its own."""

    def __init__(self, owner: Identity) -> None:
        self.ours: set[int] = set()
        self.protected: set[int] = set()
        """Issued for a process that is protected, and so never the job's."""
        self.users = {os.geteuid()}
        """Whose records are read."""
        self._owner = owner
        self._met: dict[int, MarkRecord | None] = {}

    def record(self, mark: int) -> MarkRecord | None:
        if mark not in self._met:
            stored = (records.load_mark(mark, uid) for uid in self.users)
            self._met[mark] = in_memory.get(mark) or next(filter(None, stored), None)
        return self._met[mark]

    def chain(self, mark: int | None) -> Iterator[int]:
        """A mark, then the marks that enclose it."""
        seen = set()
        while mark is not None and mark not in seen:
            yield mark
            seen.add(mark)
            record = self.record(mark)
            mark = record.enclosing if record else None

    def claim(self, met: Iterable[int], includes: Callable[[Identity], bool]) -> list[MarkRecord]:
        """Takes newly met marks, and returns the records of those that have turned out to be the job's."""
        for mark in met:
            list(self.chain(mark))
        claimed = []
        for mark, record in self._met.items():
            if (
                record
                and mark not in self.ours
                and mark not in self.protected
                and self._belongs(record, includes)
            ):
                self.ours.add(mark)
                claimed.append(record)
        return claimed

    def _belongs(self, record: MarkRecord, includes: Callable[[Identity], bool]) -> bool:
        """It was issued for a member or by one, or inside one of ours by somebody who has died since."""
        if (record.root and includes(record.root)) or includes(record.owner):
            return True
        return record.enclosing in self.ours and (record.owner == self._owner or not is_running(record.owner))
