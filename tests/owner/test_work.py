"""Tracked futures, threads and pools. The pools rely on CPython's internals: run these on each version."""

import asyncio
import gc
import threading
import tracemalloc
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import for_work as programs
import pytest
from reaper import Reaper
from stage import alive, living

pytestmark = pytest.mark.anywhere
METHODS = pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])


class Trial:
    """Its controller obeys at the step named."""

    def __init__(self, obeys):
        self.obeys, self.calls, self.started, self.over = obeys, [], threading.Event(), threading.Event()

    def run(self):
        self.started.set()
        self.over.wait(60)

    def step(self, name):
        self.calls.append(name)
        if self.obeys == name:
            self.over.set()
        elif self.obeys == "raises":
            raise RuntimeError("controller broke")
        elif self.obeys == "hangs":
            self.over.wait(60)


def test_a_tuner_asks_all_then_forces_then_names_the_abandoned(caplog):
    trials = {name: Trial(name) for name in ("hangs", "raises", "cancel", "force", "queued")}
    with Reaper(cancel_wait=0.2, kill_wait=0.3, grace=1000) as reaper:
        pool = ThreadPoolExecutor(4)
        futures = {name: pool.submit(trial.run) for name, trial in trials.items()}
        for name, trial in trials.items():
            steps = {step: lambda trial=trial, step=step: trial.step(step) for step in ("cancel", "force")}
            reaper.track(futures[name], name=name, **steps)
            assert name == "queued" or trial.started.wait(20)
    for trial in trials.values():
        trial.over.set()
    pool.shutdown()
    both, report = ["cancel", "force"], reaper.report
    assert [trial.calls for trial in trials.values()] == [both, both, ["cancel"], both, []]
    outcome = [
        [entry.name for entry in entries] for entries in (report.graceful, report.forced, report.abandoned)
    ]
    assert outcome == [["cancel", "queued"], ["force"], ["hangs", "raises"]] and futures["queued"].cancelled()
    assert len(report.errors) == 4 and report.abandoned[0].pid is None and reaper._registry.all() == []
    assert (
        "abandoned 2: hangs: still running" in caplog.text and "block the interpreter's exit" in caplog.text
    )


def test_a_thread_that_waits_on_a_child_ends_with_it():
    with Reaper(cancel_wait=1000) as reaper:
        thread = reaper.track(threading.Thread(target=reaper.spawn(["sleep", "100"]).wait, name="waiter"))
        thread.start()
    assert reaper.report.ok and {entry.name for entry in reaper.report.graceful} == {"sleep", "waiter"}


def test_a_thread_pool_is_shut_down_with_its_queue():
    stop = threading.Event()
    with Reaper() as reaper:
        pool = reaper.track(ThreadPoolExecutor(1), cancel=stop.set)
        futures = [pool.submit(stop.wait) for _ in range(5)]
    assert reaper.report.ok and all(future.cancelled() for future in futures[1:])


def test_a_hanging_done_callback_holds_up_no_other_cancellation():
    futures, forever = [Future() for _ in range(3)], threading.Event()
    futures[0].add_done_callback(lambda _: forever.wait(60))
    with Reaper() as reaper:
        for future in futures:
            reaper.track(future)
    forever.set()
    assert all(future.cancelled() for future in futures)


def test_an_asyncio_task_is_cancelled():
    async def main():
        async with Reaper() as reaper:
            task = reaper.track(asyncio.create_task(asyncio.sleep(100)))
        assert task.cancelled() and reaper.report.ok

    asyncio.run(main())


def test_an_asyncio_future_with_callbacks_is_left_to_them():
    async def main():
        async with Reaper(cancel_wait=0.05) as reaper:
            reaper.track(
                asyncio.create_task(asyncio.to_thread(freed.wait, 60)), name="trial", force=freed.set
            )
        assert [entry.name for entry in reaper.report.forced] == ["trial"]

    freed = threading.Event()
    asyncio.run(main())


def test_a_thread_pool_of_multiprocessing_drops_its_queue():
    stop, started = threading.Event(), []
    with Reaper() as reaper:
        pool = reaper.track(ThreadPool(2), cancel=stop.set)
        for _ in range(50):
            pool.apply_async(lambda: (started.append(1), stop.wait(60)))
    assert reaper.report.ok and len(started) <= 2


def test_memory_is_flat_over_100_000_futures():
    with Reaper() as reaper:
        tracemalloc.start()
        for _ in range(100_000):
            reaper.track(Future(), name="trial", cancel=print).set_result(None)
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert kept < 100_000


def test_what_cannot_be_tracked_is_named():
    with Reaper() as reaper:
        with pytest.raises(TypeError, match="'vllm'"):
            reaper.track("vllm")
        with pytest.raises(TypeError, match="is a function"):
            reaper.track(Future(), cancel=True)
        with pytest.raises(TypeError, match="coroutine"):
            reaper.callback(asyncio.sleep)


def check_pool(stage, program, method):
    """The program must also be able to exit, with nothing on standard error."""
    result = stage.run(program, method, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"})
    assert (result.returncode, result.stderr) == (0, "")


@METHODS
def test_executor_workers_started_later_get_one_signal_each(stage, method):
    check_pool(stage, programs.track_an_executor, method)
    assert stage.events("a") == stage.events("b") == ["TERM", "saved"]
    assert not living(stage.pids("a b a-daemon b-daemon"))


@METHODS
def test_a_pool_replaces_no_worker_and_its_replacements_are_covered(stage, method):
    check_pool(stage, programs.track_a_pool_that_replaces_workers, method)
    assert not living(stage.pids("a a-daemon"))


@METHODS
def test_a_process_tracked_before_it_starts_keeps_its_exit_code(stage, method):
    check_pool(stage, programs.track_a_process_before_it_starts, method)
    assert not alive(stage.pid("a-daemon"))


@METHODS
def test_children_stops_untracked_pools_and_spares_the_callers_helpers(stage, method):
    check_pool(stage, programs.own_untracked_children, method)
    assert not living(stage.pids("a b a-daemon b-daemon"))


def test_a_released_pool_works_on_under_children(stage):
    check_pool(stage, programs.release_a_pool, "fork")


def test_a_reaper_left_open_in_a_multiprocessing_child_lets_it_exit(stage):
    check_pool(stage, programs.leave_a_reaper_open_in_a_child, "fork")
