"""`children=True`: the owner carries a mark itself, so that whatever it starts inherits it.

Such Reapers nest. The owner carries the mark of the newest that is open, inside those of the others.
"""

from __future__ import annotations

import os
import sys
from _thread import RLock

from .._base.process import caller, resolve
from .._job import programs
from .._job.job import Job
from .._job.sparing import Protection, Reason, Sparing
from .._native import Process, children_of, mark_of, set_mark
from .issuer import MarkIssuer, relabel
from .tracked import Tracked
from .wrap import is_from_pools, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

    from .._job.sparing import JobSoFar

_open: list[AllChildren] = []
"""The oldest first."""
_lock = RLock()


def _forget_after_fork() -> None:
    global _lock
    _open.clear()
    _lock = RLock()


os.register_at_fork(after_in_child=_forget_after_fork)


def mark_around(serial: int) -> int | None:
    """The mark around what the Reaper of this `serial` spawns. One that was made later does not cover that."""
    newer = [each for each in _open if each.serial > serial]
    return newer[0].outer_mark if newer else mark_of(caller())


def _started_by_libraries() -> list[Any]:
    """A forkserver starts processes for this one, and a pool replaces those that end."""
    if "multiprocessing.process" not in sys.modules:
        return []
    from .pools import started_by_libraries

    return started_by_libraries()


def _call_queues() -> list[Any]:
    if "multiprocessing.queues" not in sys.modules:
        return []
    from .pools import call_queues

    return call_queues()


def _pools_among(started: list[Any]) -> list[Tracked]:
    return [wrap(each) for each in started if not hasattr(type(each), "pid")]


class AllChildren(Tracked):
    """Every process that the owner starts while this is open."""

    def __init__(self, serial: int, *, after_fork: bool) -> None:
        import threading
        from weakref import WeakSet

        super().__init__(None)
        self.serial = serial
        self.outer_mark: int | None = None
        self._after_fork = after_fork
        self._thread = threading.current_thread()
        self._older = [] if after_fork else _started_by_libraries()
        self._older_queues = WeakSet(() if after_fork else _call_queues())
        self._older_children: set[Process] | None = None
        """Only where the mark was refused."""

    def take_marks(self, issuer: Callable[[], MarkIssuer]) -> None:
        import threading

        with _lock:
            threads = {each._thread for each in _open} - {self._thread, threading.main_thread()}
            if busy := next((thread for thread in threads if thread.is_alive()), None):
                raise RuntimeError(
                    f"thread {busy.name} has a Reaper with children=True open, and a process's children cannot "
                    "be told apart by thread: give each trial's Reaper its processes with spawn or track"
                )
            self.outer_mark = mark_of(caller())
            self.mark = issuer().issue(self.outer_mark, os.environ)
            _open.append(self)
            if not set_mark(caller(), self.mark):
                issuer().note_refusal()
                self._older_children = set(children_of(caller()))
        if self._after_fork:  # All that a forked copy's process has started is newer than the original.
            relabel(Job.of_processes(self._children(self.outer_mark)), self.outer_mark, self.mark)
        elif forkserver := programs.own_forkserver():
            issuer().note_forkserver(forkserver)
            set_mark(forkserver, self.mark)

    def _children(self, mark: int | None) -> list[Process]:
        """The owner's own that carry this mark, but for its helpers and the services that it has started."""
        forkserver = programs.own_forkserver()
        children = [each for each in children_of(caller()) if each != forkserver and mark_of(each) == mark]
        return [each for each in children if each.is_alive() and not programs.serves_others(each)]

    def _newer(self) -> list[Any]:
        older = self._older
        if self._older_queues:
            from .pools import executors

            older = [*older, *executors(self._older_queues)]
        return [each for each in _started_by_libraries() if not any(each is old for old in older)]

    def _has_older_pools(self) -> bool:
        return bool(self._older_queues or _pools_among(self._older))

    def ignore(self, target: object) -> None:
        if is_from_pools(target):
            with _lock:
                self._older = [each for each in (*self._older, target) if not wrap(each).spent()]

    def claim(self, target: object) -> None:
        """An older pool that is tracked ends with the rest."""
        with _lock:
            self._older = [each for each in self._older if each is not target]
            if queue := getattr(target, "_call_queue", None):
                self._older_queues.discard(queue)

    def pools(self) -> list[Tracked]:
        """The pools to halt."""
        return _pools_among(self._newer())

    def sparing(self, protection: Protection) -> Sparing:
        return _SparingOlderPools(protection, self) if self._has_older_pools() else Sparing(protection)

    def hand_back(self, suspects: Iterable[Process]) -> set[Process]:
        """An older pool works on, so the workers that it has started since lose the mark. Returns its workers.

        That covers any of `suspects` that it has only just forked.
        """
        if not self._has_older_pools():
            return set()
        from .pools import executors_workers, unlisted_workers

        pools, queues = _pools_among(self._older), self._older_queues
        starters = {each.pid for each in (caller(), programs.own_forkserver()) if each}
        may_be_new = any(each.ppid in starters for each in suspects)
        workers = unlisted_workers([pool.target for pool in pools], queues) if may_be_new else set()
        workers.update(executors_workers(queues), *(pool.roots() for pool in pools))
        if marked := [worker for worker in workers if mark_of(worker) == self.mark]:
            relabel(Job.of_processes(marked), self.mark, self.outer_mark)
        return workers

    def roots(self) -> list[Process]:
        started = {root for each in self._newer() if hasattr(type(each), "pid") and (root := resolve(each))}
        if self._older_children is None:
            roots = {*(root for root in started if mark_of(root) == self.mark), *self._children(self.mark)}
        else:
            roots = {*started, *self._children(self.outer_mark)} - self._older_children
        workers = self.hand_back(roots)
        return [root for root in roots - workers if root.is_alive()]

    def may_be_restarted(self) -> bool:
        """Whether the owner has a thread that could start a child again when it ends."""
        import threading

        others = set(threading.enumerate()) - {threading.current_thread()}
        return any(thread.is_alive() and not thread.name.startswith("reaper-") for thread in others)

    def spent(self) -> bool:
        return False

    def close(self) -> None:
        with _lock:
            if self in _open:
                _open.remove(self)
            for each in _open:
                each.outer_mark = self.outer_mark if each.outer_mark == self.mark else each.outer_mark
            for process in (caller(), programs.own_forkserver()):
                if process and mark_of(process) == self.mark:
                    set_mark(process, self.outer_mark)
        self.hand_back(())


class _SparingOlderPools(Sparing):
    """Such a pool may start a worker or the forkserver at any moment of the ladder, with the owner's mark."""

    def __init__(self, protection: Protection, children: AllChildren) -> None:
        super().__init__(protection)
        self.judges_all = True
        self._children = children

    def of_found(self, processes: Sequence[Process], job: JobSoFar) -> dict[Process, Reason]:
        theirs = {*self._children.hand_back(processes), programs.own_forkserver()}
        reasons = {it: Reason("part of an older pool") for it in processes if it in theirs}
        return super().of_found(processes, job) | reasons
