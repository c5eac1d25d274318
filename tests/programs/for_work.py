"""The programs of owner/test_work.py. Each takes the start method of its workers."""

import time

import common
import kit
from kit import deaf, idle, keep, saves, wait_for


def task(name, seconds=None):
    common.leave_daemon(f"{name}-daemon")
    if seconds:
        saves(name, seconds)
    else:
        deaf()
    idle(name)


def wait_for_tasks(*names):
    for name in names:
        wait_for(name)
        wait_for(f"{name}-daemon")


def track_an_executor(method):
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import reaper

    with reaper.Reaper() as owner:
        pool = keep(owner.track(ProcessPoolExecutor(2, multiprocessing.get_context(method))))
        futures = [pool.submit(task, *each) for each in [("a", 0.01), ("b", 0.5), *[("queued", 1)] * 8]]
        wait_for_tasks("a", "b")
    assert owner.report.ok and not owner.report.forced
    assert futures[-1].cancelled() and futures[0].exception(0)


def track_a_pool_that_replaces_workers(method):
    import multiprocessing

    import reaper

    with reaper.Reaper(grace=0.3) as owner:
        pool = keep(owner.track(multiprocessing.get_context(method).Pool(3, maxtasksperchild=1)))
        pool.map(abs, range(9), chunksize=1)
        pool.apply_async(task, ["a"])
        wait_for_tasks("a")
    assert owner.report.ok and len(owner.report.forced) == 1 and not multiprocessing.active_children()


def track_a_process_before_it_starts(method):
    import multiprocessing

    import reaper

    with reaper.Reaper(grace=0.1) as owner:
        process = owner.track(multiprocessing.get_context(method).Process(target=task, args=["a"]))
        owner.stop()
        process.start()
        wait_for_tasks("a")
    process.join()
    assert process.exitcode == -9


def own_untracked_children(method):
    import multiprocessing

    import reaper

    context = multiprocessing.get_context(method)
    with reaper.Reaper(children=True, grace=20) as owner:
        keep(context.Pool(2)).apply_async(task, ["a", 0.01])
        context.Process(target=task, args=["b", 0.01]).start()
        wait_for_tasks("a", "b")
    assert owner.report.ok and not owner.report.forced
    later = context.Process(target=time.sleep, args=[0.3])
    later.start()
    reaper.Reaper(children=True).shutdown()
    later.join()
    assert later.exitcode == 0


def release_a_pool(method):
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import reaper

    with reaper.Reaper(children=True) as owner:
        pool = keep(ProcessPoolExecutor(1, multiprocessing.get_context(method)))
        pool.submit(abs, 0).result()
        owner.release(pool)
    assert pool.submit(abs, -1).result() == 1


def leave_a_reaper_open_in_a_child(method):
    import multiprocessing

    import reaper

    def leave_open():
        reaper.Reaper().track(context.Process(target=time.sleep, args=[1000])).start()

    context = multiprocessing.get_context(method)
    process = context.Process(target=leave_open)
    process.start()
    process.join()


if __name__ == "__main__":
    kit.main()
