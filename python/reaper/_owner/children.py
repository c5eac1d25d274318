"""`children=True`: the owner carries a mark itself, so that whatever it starts inherits it."""

from __future__ import annotations

import os
import sys

from .._base.process import caller, resolve
from .._job.functions import descendants
from .._job.programs import is_tracker, own_forkserver, service
from .._native import Process
from .issuer import Custody, own_mark
from .tracked import Work, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_open_in: dict[int, AllChildren] = {}


def _started_by_multiprocessing() -> list[Any]:
    """A forkserver starts processes for this one, and a pool replaces those that end."""
    if "multiprocessing.process" not in sys.modules:
        return []
    from .pools import open_process_pools

    return [*sys.modules["multiprocessing.process"]._children.copy(), *open_process_pools()]


class AllChildren(Work):
    def __init__(self) -> None:
        super().__init__(None)
        if _open_in.setdefault(os.getpid(), self) is not self:
            raise RuntimeError("a Reaper with children=True is already open in this process")
        self._older = _started_by_multiprocessing()
        self._own_mark = own_mark()
        self._older_children: set[Process] | None = None
        """Only where the mark was refused."""

    def take_custody(self, custody: Callable[[], Custody]) -> None:
        self.mark = custody().issue(self._own_mark)
        if not caller()._set_mark(self.mark):
            custody().note_refusal()
            self._older_children = set(self._children())
        if forkserver := own_forkserver():
            custody().note_forkserver(forkserver)
            forkserver._set_mark(self.mark)

    def _children(self) -> list[Process]:
        return [process for process in descendants(os.getpid()) if process.ppid == os.getpid()]

    def _newer(self) -> list[Any]:
        return [each for each in _started_by_multiprocessing() if not any(each is old for old in self._older)]

    def ignore(self, target: object) -> None:
        self._older.append(target)

    def pools(self) -> list[Work]:
        return [wrap(each) for each in self._newer() if not hasattr(each, "pid")]

    def roots(self) -> list[Process]:
        started = [resolve(each) for each in self._newer() if hasattr(each, "pid")]
        if self._older_children is not None:
            started += set(self._children()) - self._older_children
        return [each for each in started if each and not is_tracker(each) and not service(each)]

    def spent(self) -> bool:
        return False

    def close(self) -> None:
        for process in (caller(), own_forkserver()):
            if process and process._mark() == self.mark:
                process._set_mark(self._own_mark)
        del _open_in[os.getpid()]
