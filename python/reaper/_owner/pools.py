"""Pools, and multiprocessing's processes. It relies on their private attributes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.queues import SimpleQueue
from threading import Thread, current_thread
from typing import TYPE_CHECKING, Any

from .._base.calls import Call
from .._base.deadline import Deadline
from .._base.process import caller, is_a, resolve
from .._native import Process
from .tracked import ProcessWork, Work, thread_cause

if TYPE_CHECKING:
    from .issuer import Custody

_MOMENT = 0.5


def _do_nothing() -> None:
    pass


def _alive(workers: Any) -> list[Process]:
    return list(filter(None, map(resolve, list(workers))))


class _ThreadExecutor(Work):
    halts = True

    def halt(self) -> None:
        self.target.shutdown(wait=False, cancel_futures=True)

    def _threads(self) -> list[Thread]:
        return list(self.target._threads)

    def running(self) -> bool:
        return any(thread.is_alive() and thread is not current_thread() for thread in self._threads())

    def spent(self) -> bool:
        return bool(self.target._shutdown) and not self.running()

    def cause(self) -> str:
        return thread_cause(blocks_exit=True)


def _mark_then(mark: int, initializer: Callable[..., object] | None, arguments: tuple[object, ...]) -> None:
    caller()._set_mark(mark)
    if initializer:
        initializer(*arguments)


class MultiprocessingWork(ProcessWork):
    """It may be tracked before it is started, and then marks itself before it runs."""

    def _unstarted(self) -> bool:
        return self.target._popen is None and not self.target._closed

    def take_custody(self, custody: Callable[[], Custody]) -> None:
        if not self._unstarted():
            super().take_custody(custody)
            return
        process = self.target
        self.mark = mark = custody().adopt([])

        def start() -> None:
            del process.start  # Before `start` pickles the process.
            process.run = partial(_mark_then, mark, type(process).run, (process,))
            try:
                process.start()
            finally:
                del process.run
            self.root = resolve(process)
            if self.root:
                self.root._set_mark(mark)
                custody().set_root(mark, self.root)

        process.start = start

    def spent(self) -> bool:
        return not self.active() and not self._unstarted()


class _ProcessExecutor(Work):
    halts = True

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        # The executor lets go of these when it is shut down.
        self._workers = {} if target._processes is None else target._processes
        self._results = target._result_queue
        self._manager: Thread | None = None

    def roots(self) -> list[Process]:
        return _alive(self._workers.values())

    def take_custody(self, custody: Callable[[], Custody]) -> None:
        pool = self.target
        self.mark = custody().adopt(self.roots())
        pool._initializer, pool._initargs = _mark_then, (self.mark, pool._initializer, pool._initargs)

    def spent(self) -> bool:
        return bool(self.target._shutdown_thread) and not self.active()

    def halt(self) -> None:
        pool = self.target
        self._manager = manager = pool._executor_manager_thread
        pool._adjust_process_count = _do_nothing
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in list(self._workers.values()):
            worker.terminate = _do_nothing  # When one worker exits, the executor sends the others a TERM.
        if manager:  # Before 3.12 it crashes if a worker dies while it holds a cancelled future.
            Deadline(_MOMENT).wait_until(lambda: not pool._cancel_pending_futures or not manager.is_alive())

    def tidy(self) -> Call | None:
        """Waits until the futures of killed workers have been failed."""
        manager, self._manager = self._manager, None
        if not manager or not manager.is_alive():
            return None
        self._results._writer.close()  # Or it would wait for ever for the rest of a half-written result.
        return Call(f"closing {self}", manager.join)


class _MarkingQueue(SimpleQueue):  # type: ignore[type-arg]
    """A Pool's task queue, the one thing that reaches the workers it starts later. Only they call `get`."""

    mark: int | None

    def get(self) -> Any:
        if self.mark:
            caller()._set_mark(self.mark)
            self.mark = None
        return super().get()

    def __getstate__(self) -> Any:
        return super().__getstate__(), self.mark

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state[0])
        self.mark = state[1]


class _Pool(Work):
    halts = True

    def spent(self) -> bool:
        return not self.target._worker_handler.is_alive() and not self.active()

    def halt(self) -> None:
        pool = self.target
        if pool._worker_handler.is_alive():
            pool._state = pool._worker_handler._state = pool._task_handler._state = "TERMINATE"
            pool._change_notifier.put(None)
            pool._worker_handler.join(_MOMENT)


class _ThreadPool(_Pool):
    def halt(self) -> None:
        super().halt()
        pool = self.target
        pool._task_handler.join(_MOMENT)
        pool._help_stuff_finish(pool._inqueue, pool._task_handler, len(pool._pool))  # It empties the queue.

    def running(self) -> bool:
        return any(thread.is_alive() and thread is not current_thread() for thread in list(self.target._pool))

    def tidy(self) -> Call:
        return Call(f"closing {self}", self.target.terminate)

    def cause(self) -> str:
        return thread_cause(blocks_exit=False)


class _ProcessPool(_Pool):
    def roots(self) -> list[Process]:
        return _alive(self.target._pool)

    def take_custody(self, custody: Callable[[], Custody]) -> None:
        queue = self.target._inqueue
        queue.mark = self.mark = custody().adopt(self.roots())
        queue.__class__ = _MarkingQueue

    def tidy(self) -> Call | None:
        return Call(f"closing {self}", self._terminate) if self.target._terminate.still_active() else None

    def _terminate(self) -> None:
        """Frees the locks that dead workers hold, on which `terminate`, and so the exit, would hang."""
        for lock, patience in ((self.target._inqueue._rlock, 0), (self.target._outqueue._wlock, 0.05)):
            lock.acquire(timeout=patience)
            lock.release()
        self.target.terminate()


def wrap_pool(pool: Any) -> Work:
    for module, name, kind in (
        ("concurrent.futures.thread", "ThreadPoolExecutor", _ThreadExecutor),
        ("concurrent.futures.process", "ProcessPoolExecutor", _ProcessExecutor),
        ("multiprocessing.pool", "ThreadPool", _ThreadPool),
        ("multiprocessing.pool", "Pool", _ProcessPool),
    ):
        if is_a(pool, module, name):
            return kind(pool)
    raise TypeError(f"cannot track {pool!r}: use children=True for other libraries' pools")


def open_process_pools() -> list[Any]:
    """Every Pool and ProcessPoolExecutor of this process that has workers, tracked or not."""
    finalizers = getattr(sys.modules.get("multiprocessing.util"), "_finalizer_registry", {})
    managers = getattr(sys.modules.get("concurrent.futures.process"), "_threads_wakeups", {})
    owners = [each._weakref() for each in list(finalizers.values()) if getattr(each, "_weakref", None)]
    pools = [owner for owner in owners if is_a(owner, "multiprocessing.pool", "Pool")]
    pools = [pool for pool in pools if not is_a(pool, "multiprocessing.pool", "ThreadPool")]
    return pools + list(filter(None, [manager.executor_reference() for manager in list(managers)]))
