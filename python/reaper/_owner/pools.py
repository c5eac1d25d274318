"""Pools of the standard library, loky and dask, and multiprocessing's processes.

A pool replaces a worker that ends, or takes that as a reason to kill the others. Keeping it from doing so
takes its private attributes, so the tests of this module must be run on each new version of those.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Container
from functools import partial
from multiprocessing.queues import SimpleQueue
from threading import Thread, current_thread, get_ident
from typing import TYPE_CHECKING, Any

from .._base.deadline import Call, Deadline
from .._base.process import caller, is_a, lookup, resolve
from .._native import Process, set_mark
from .tracked import Tracked, TrackedProcess, thread_cause

if TYPE_CHECKING:
    from types import FrameType

    from .issuer import MarkIssuer

_MOMENT = 0.5
_LOKY = ("joblib.externals.loky.process_executor", "loky.process_executor")
_EXECUTORS = ("concurrent.futures.process", *_LOKY)
_STARTERS = {"_repopulate_pool_static": "pool", "_spawn_process": "self", "_adjust_process_count": "self"}
"""The functions in which the pools start their workers, each with its name for the pool or its list of workers."""
_START_TIME = 2.0


def _do_nothing() -> None:
    pass


def _copy(collection: Any) -> list[Any]:
    """Of a weak collection, which another thread may be adding to."""
    for _ in range(100):
        try:
            return list(collection)
        except RuntimeError:
            pass
    return list(collection)


def _alive(workers: Any) -> list[Process]:
    return list(filter(None, map(resolve, list(workers))))


class _ThreadExecutor(Tracked):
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


def _mark_then(
    mark: int, function: Callable[..., object] | None, arguments: tuple[object, ...], /, **keywords: object
) -> object:
    set_mark(caller(), mark)
    return function(*arguments, **keywords) if function else None


class TrackedMultiprocess(TrackedProcess):
    """It may be tracked before it is started, and then marks itself before it runs."""

    def _unstarted(self) -> bool:
        return self.target._popen is None and not self.target._closed

    def take_marks(self, issuer: Callable[[], MarkIssuer]) -> None:
        if not self._unstarted():
            super().take_marks(issuer)
            return
        process = self.target
        self.mark = mark = issuer().adopt([])

        def start() -> None:
            del process.start  # Before `start` pickles the process.
            process.run = partial(_mark_then, mark, type(process).run, (process,))
            try:
                process.start()
            finally:
                del process.run
            self.root = resolve(process)
            if self.root:
                set_mark(self.root, mark)
                issuer().set_root(mark, self.root)

        process.start = start

    def spent(self) -> bool:
        return not self.active() and not self._unstarted()


class _ProcessExecutor(Tracked):
    halts = True

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        # The executor lets go of these when it is shut down.
        self._workers = {} if target._processes is None else target._processes
        self._results = target._result_queue
        self._manager: Thread | None = None

    def roots(self) -> list[Process]:
        return _alive(self._workers.values())

    def take_marks(self, issuer: Callable[[], MarkIssuer]) -> None:
        pool = self.target
        self.mark = issuer().adopt(self.roots())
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
            set_mark(caller(), self.mark)
            self.mark = None
        return super().get()

    def __getstate__(self) -> Any:
        return super().__getstate__(), self.mark

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state[0])
        self.mark = state[1]


class _Pool(Tracked):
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

    def take_marks(self, issuer: Callable[[], MarkIssuer]) -> None:
        queue = self.target._inqueue
        queue.mark = self.mark = issuer().adopt(self.roots())
        queue.__class__ = _MarkingQueue

    def tidy(self) -> Call | None:
        return Call(f"closing {self}", self._terminate) if self.target._terminate.still_active() else None

    def _terminate(self) -> None:
        """Frees the locks that dead workers hold, on which `terminate`, and so the exit, would hang."""
        for lock, patience in ((self.target._inqueue._rlock, 0), (self.target._outqueue._wlock, 0.05)):
            lock.acquire(timeout=patience)
            lock.release()
        self.target.terminate()


class _LokyExecutor(_ProcessExecutor):
    """joblib uses one again for as long as it looks whole, and makes a new one once it has been shut down."""

    def spent(self) -> bool:
        return bool(self.target._flags.shutdown) and not self.active()

    def halt(self) -> None:
        pool = self.target
        pool._adjust_process_count = _do_nothing
        if manager := pool._executor_manager_thread:
            manager.kill_workers = lambda reason="": None  # When one worker exits, it would kill the others.
        pool._flags.flag_as_shutting_down()

    def tidy(self) -> Call | None:
        return Call(f"closing {self}", self.target.shutdown) if self.target._flags.shutdown else None


class _DaskCluster(Tracked):
    """A LocalCluster. Each worker process has a nanny in this one, which starts it again when it ends."""

    halts = True

    def _nannies(self) -> list[Any]:
        """Also those that are still starting, which `workers` does not list."""
        return [each for each in _copy(self.target._created) if is_a(each, "distributed.nanny", "Nanny")]

    def roots(self) -> list[Process]:
        # From the nanny to its multiprocessing.Process, through wrappers that come and go.
        wrappers = [getattr(nanny.process, "process", None) for nanny in self._nannies()]
        return _alive(filter(None, [each._process for each in wrappers if each]))

    def take_marks(self, issuer: Callable[[], MarkIssuer]) -> None:
        """A worker process that starts later marks itself, as it makes its Worker."""
        self.mark = mark = issuer().adopt(self.roots())
        for process in filter(None, [nanny.process for nanny in self._nannies()]):
            process.Worker = partial(_mark_then, mark, process.Worker, ())
        spec = self.target.new_spec or {}
        if spec.get("cls") is sys.modules["distributed"].Nanny:
            options = spec.setdefault("options", {})
            worker = options.get("worker_class") or sys.modules["distributed"].Worker
            options["worker_class"] = partial(_mark_then, mark, worker, ())

    def spent(self) -> bool:
        return self.target.status.name == "closed" and not self.active()

    def halt(self) -> None:
        if adaptive := getattr(self.target, "_adaptive", None):
            adaptive.stop()
        for nanny in self._nannies():
            if nanny.status.name not in ("closing", "closed"):
                nanny.close_gracefully()

    def tidy(self) -> Call | None:
        cluster = self.target
        if cluster.asynchronous:
            cluster.loop.add_callback(cluster.close)
        return None if cluster.asynchronous else Call(f"closing {self}", cluster.close)


def wrap_pool(pool: Any) -> Tracked:
    for module, name, kind in (
        ("multiprocessing.process", "BaseProcess", TrackedMultiprocess),
        ("concurrent.futures.thread", "ThreadPoolExecutor", _ThreadExecutor),
        ("concurrent.futures.process", "ProcessPoolExecutor", _ProcessExecutor),
        ("multiprocessing.pool", "ThreadPool", _ThreadPool),
        ("multiprocessing.pool", "Pool", _ProcessPool),
        *((module, "ProcessPoolExecutor", _LokyExecutor) for module in _LOKY),
        ("distributed.deploy.spec", "SpecCluster", _DaskCluster),
    ):
        if is_a(pool, module, name):
            return kind(pool)
    raise TypeError(f"cannot track {pool!r}: use children=True for other libraries' pools")


def _collection(module: str, name: str) -> list[Any]:
    found = getattr(sys.modules.get(module), name, ())
    return _copy(found.values() if name.endswith("_registry") and found else found)


def call_queues() -> list[Any]:
    """Each executor has one. It tells even one that has had no work yet, or that has been shut down but works on."""
    registered = _collection("multiprocessing.util", "_afterfork_registry")
    return [each for each in registered if any(is_a(each, module, "_SafeQueue") for module in _EXECUTORS)]


def _managers(queues: Container[Any] | None) -> list[Any]:
    """The threads that run the executors of these call queues, or all executors."""
    managers = [each for module in _EXECUTORS for each in _collection(module, "_threads_wakeups")]
    return [each for each in managers if queues is None or each.call_queue in queues]


def executors(queues: Container[Any] | None = None) -> list[Any]:
    return list(filter(None, [manager.executor_reference() for manager in _managers(queues)]))


def executors_workers(queues: Container[Any]) -> list[Process]:
    return [worker for manager in _managers(queues) for worker in _alive(manager.processes.values())]


def _calls(frame: FrameType | None) -> dict[str, FrameType]:
    """A thread's innermost frame of each name, without those that this process was forked with."""
    calls: dict[str, FrameType] = {}
    while frame:
        name = frame.f_code.co_name
        if name == "_launch" and getattr(frame.f_locals.get("self"), "pid", None) == 0:
            break
        calls.setdefault(name, frame)
        frame = frame.f_back
    return calls


def unlisted_workers(pools: list[Any], queues: Container[Any]) -> set[Process]:
    """Those that other threads are starting for these pools, and for the executors of these call queues.

    It waits while such a thread has no pid to show.
    """
    ours = {id(part) for pool in pools for part in (pool, getattr(pool, "_pool", pool))}
    pids: list[int | None] = []

    def is_ours(pool: Any) -> bool:
        is_executor = any(is_a(pool, module, "ProcessPoolExecutor") for module in _EXECUTORS)
        return id(pool) in ours or (is_executor and pool._call_queue in queues)

    def all_have_pids() -> bool:
        pids.clear()
        for thread, top in sys._current_frames().items():
            calls = _calls(top) if thread != get_ident() else {}
            if any(is_ours(calls[name].f_locals.get(it)) for name, it in _STARTERS.items() if name in calls):
                launch = calls["_launch"].f_locals if "_launch" in calls else {}
                pids.append(launch.get("pid") or getattr(launch.get("self"), "pid", None))
            # The first `submit` starts workers before there is a manager to list them.
            if "submit" in calls and is_ours(executor := calls["submit"].f_locals.get("self")):
                pids.extend(getattr(executor, "_processes", None) or ())
        return all(pids)

    Deadline(_START_TIME).wait_until(all_have_pids)
    return set(filter(None, map(lookup, filter(None, pids))))


def started_by_libraries() -> list[Any]:
    """This process's multiprocessing children and its pools of processes, tracked or not."""
    finalizers = _collection("multiprocessing.util", "_finalizer_registry")
    owners = [each._weakref() for each in finalizers if getattr(each, "_weakref", None)]
    pools = [owner for owner in owners if is_a(owner, "multiprocessing.pool", "Pool")]
    pools = [pool for pool in pools if not is_a(pool, "multiprocessing.pool", "ThreadPool")]
    pools += executors()
    clusters = getattr(sys.modules.get("distributed.deploy.spec"), "SpecCluster", None)
    pools += _copy(getattr(clusters, "_instances", ()))
    return _collection("multiprocessing.process", "_children") + pools
