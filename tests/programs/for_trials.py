"""The programs of owner/test_trials.py, test_owner_hazards.py and test_thread_races.py."""

import os
import signal
import subprocess
import sys
import threading
import time

import common
import kit
from kit import STAGE, child, event, idle, keep, ready, wait_for


def hears(name, *signals):
    """Notes each of these signals, and exits a little after the first."""

    def handler(number, _):
        event(name, signal.Signals(number).name)
        time.sleep(0.2)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for each in signals:
        signal.signal(signal.Signals[each], handler)
    idle(name)


def saves_on(number, *helper):
    """It needs its data worker in order to save. A `helper` is "beside" or "awaited", and then a command."""
    if not (worker := os.fork()):
        kit.comm("pt_data_worker")
        idle("worker")

    def save(*_):
        time.sleep(0.3)
        print("saving", flush=True)
        event("job", "saved" if os.waitpid(worker, os.WNOHANG) == (0, 0) else "lost its worker")
        os._exit(0)

    signal.signal(signal.Signals[number], save)
    kit.pid_of("worker")
    if helper:
        process = subprocess.Popen(helper[1:])
        kit.pid_of("helper")
    ready("job")
    if helper[:1] == ("awaited",):
        threading.Thread(target=idle, daemon=True).start()  # As every real trainer has.
        sys.exit(process.wait())
    idle()


def own_until_interrupted(way, *command):
    import asyncio

    import reaper

    async def main():
        async with reaper.Reaper() as owner:
            keep(await owner.aspawn(command, stdout=asyncio.subprocess.PIPE))
            ready("owner")
            await asyncio.sleep(100)

    if way == "asyncio":
        asyncio.run(main())
    elif way == "with":
        with reaper.Reaper() as owner:
            owner.spawn(command)
            idle("owner")
    else:
        keep(reaper.Reaper()).spawn(command)
        idle("owner")


def freeze_with_time_limits(count):
    """Stops itself, and checks what it is told when it wakes."""
    import reaper

    with reaper.Reaper() as owner:
        due = time.monotonic() + 0.5 + int(count) / 200
        jobs = [
            owner.spawn(["sleep", "100"], timeout=max(0.5, due - time.monotonic())) for _ in range(int(count))
        ]
        os.kill(os.getpid(), signal.SIGSTOP)
        assert all(map(owner.timed_out, reversed(jobs)))
        assert {job.wait() for job in jobs} == {-signal.SIGTERM}


def own_with_a_time_limit():
    import reaper

    with reaper.Reaper() as owner:
        job = owner.spawn(["sleep", "100"], timeout=1)
        ready("owner")
        assert job.wait(20) == -signal.SIGTERM and owner.timed_out(job)


def own_a_folder(*command):
    """Shuts down when the test says "go"."""
    import reaper

    with reaper.Reaper() as owner:
        os.makedirs(f"{STAGE}/scratch", exist_ok=True)
        owner.remove_after(f"{STAGE}/scratch")
        owner.spawn(command)
        common.waiter("owner")


def name_a_folder_again():
    import reaper

    owner = keep(reaper.Reaper())
    os.mkdir(f"{STAGE}/scratch")
    os.rmdir(owner.remove_after(f"{STAGE}/scratch"))
    os.mkdir(owner.remove_after(f"{STAGE}/scratch"))
    idle("owner")


def own_more_pipes_than_descriptors(*command):
    import resource

    import psutil
    import reaper

    owner = keep(reaper.Reaper())
    keep(owner.spawn(command, stdout=subprocess.PIPE))
    (guardian,) = (each for each in psutil.process_iter(["name"]) if each.info["name"] == "reaper-guardian")
    guardian.rlimit(resource.RLIMIT_NOFILE, (64, 64))
    keep([owner.spawn(["sleep", "100"], stdout=subprocess.PIPE) for _ in range(80)])
    idle("owner")


def close_all_descriptors():
    import socket

    import reaper

    with reaper.Reaper() as owner:
        jobs = [owner.spawn(["sleep", "100"])]
        os.closerange(3, 1000)
        strangers = [end for _ in range(10) for end in socket.socketpair()]
        for end in strangers:
            end.send(b"mine")
        jobs.append(owner.spawn(["sleep", "100"], timeout=0))
        assert jobs[1].wait(20) == -signal.SIGTERM and owner.timed_out(jobs[1])
    assert owner.report.ok and jobs[0].returncode == -signal.SIGTERM
    assert {end.recv(100) for end in strangers} == {b"mine"}


def cover_children_in_a_fork():
    import reaper

    with reaper.Reaper(children=True) as owner:
        parents = subprocess.Popen(["sleep", "100"])
        if child():
            own = subprocess.Popen(["sleep", "100"])
            assert [entry.pid for entry in owner.shutdown().graceful] == [own.pid]
            sys.exit(0)
        assert os.wait()[1] == 0 and parents.poll() is None
    assert parents.wait(20) == -signal.SIGTERM


def reap_the_own_forkserver():
    import multiprocessing
    import multiprocessing.forkserver

    import reaper

    multiprocessing.get_context("forkserver").Process(target=idle, args=["worker"]).start()
    wait_for("worker")
    server = reaper.Process(multiprocessing.forkserver._forkserver._forkserver_pid)
    assert reaper.reap(server).ok and not server.is_alive()


def use_an_older_pool(method):
    """It replaces its worker before the shutdown, and again and again during it."""
    import multiprocessing

    import reaper

    def work():
        while not owner.report:
            results.append(pool.apply_async(os.getpid).get(20))
        results.append("whole")

    results, worker = [], threading.Thread(target=work)
    with multiprocessing.get_context(method).Pool(1, maxtasksperchild=1) as pool:
        with reaper.Reaper(children=True, grace=1) as owner:
            deaf = subprocess.Popen(
                ["sh", "-c", "trap '' TERM; echo; exec sleep 100"], stdout=subprocess.PIPE
            )
            deaf.stdout.readline()
            assert pool.apply(os.getpid) != pool.apply(os.getpid)
            worker.start()
        worker.join()
        ended = [entry.pid for entry in owner.report.graceful + owner.report.forced]
        assert owner.report.ok and ended == [deaf.pid] and results[-1] == "whole", (
            owner.report,
            ended,
            results,
        )


def use_an_older_executor_for_the_first_time():
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import Process, util

    import reaper

    util.register_after_fork(keep(type("Unhashable", (dict,), {})()), dict.clear)  # As torch does.
    closed = Process(target=time.sleep, args=[0.2])
    closed.start()
    with ProcessPoolExecutor(1) as executor:
        with reaper.Reaper(children=True) as owner:
            closed.join(), closed.close()
            worker = executor.submit(os.getpid).result()
        assert owner.report.ok and executor.submit(os.getpid).result() == worker


def give_an_older_executor_its_first_work(method, when):
    """During the shutdown, or just before it and with a `shutdown` of the executor that does not wait."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import reaper

    executor, futures = ProcessPoolExecutor(2, multiprocessing.get_context(method)), []

    def submit():
        futures.extend(executor.submit(wait_for, "go") for _ in range(5))

    def submit_on_term():
        job.stdout.readline()
        submit()
        time.sleep(0.2)
        job.kill()

    with reaper.Reaper(children=True, grace=60) as owner:
        script = "trap echo TERM; echo; while :; do sleep 0.01; done"
        if when == "during":
            job = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            job.stdout.readline()
            threading.Thread(target=submit_on_term).start()
        else:
            submit()
            executor.shutdown(wait=False)
    assert owner.report.ok
    ready("go")
    assert [future.exception(60) for future in futures] == [None] * 5


def shut_down_in_a_thread_of_a_forked_worker():
    """The worker's main thread still has the frames in which its executor started it."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    from reaper._owner import pools

    pools._START_TIME = 1000
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        assert executor.submit(own_a_child_in_a_thread).result() == 1


def own_a_child_in_a_thread():
    from concurrent.futures import ThreadPoolExecutor

    import reaper

    def trial():
        with reaper.Reaper(children=True) as owner:
            keep(subprocess.Popen(["sleep", "100"]))
        return len(owner.report.graceful)

    return ThreadPoolExecutor(1).submit(trial).result()


def start_slowly():
    time.sleep(3 if os.path.exists(f"{STAGE}/slow.pid") else 0)


def use_an_older_pool_that_starts_workers_slowly():
    """The pool lists a worker only once that has read its arguments."""
    import multiprocessing

    import psutil
    import reaper

    slow = type("Slow", (), {"__reduce__": lambda _: (start_slowly, ())})()
    with multiprocessing.get_context("spawn").Pool(1, len, [[slow, bytes(1 << 20)]], 1) as pool:
        with reaper.Reaper(children=True) as owner:
            ready("slow")
            before = set(psutil.Process().children())
            pool.apply(os.getpid)
            while not (new := set(psutil.Process().children()) - before):
                time.sleep(0.01)
        assert owner.report.ok and pool.apply_async(os.getpid).get(20) == new.pop().pid


def track_an_older_pool():
    import multiprocessing

    import reaper

    pool = multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1)
    with reaper.Reaper(children=True) as owner:
        assert owner.track(pool).apply(os.getpid) != pool.apply(os.getpid)
    assert owner.report.ok and not multiprocessing.active_children()


def fork_during_an_aspawn():
    import asyncio

    import reaper
    from reaper._owner import spawn

    async def main():
        async with reaper.Reaper() as owner:
            task = asyncio.create_task(owner.aspawn(["true"]))
            await asyncio.sleep(0)
            if child():
                idle("fork")
            assert await (await task).wait() == 0

    spawn._EXEC_TIME = 1000
    asyncio.run(main())


def lose_the_helper_for_a_while():
    import pytest
    import reaper._owner.spawn
    from reaper._base import helpers

    with reaper.Reaper() as owner:
        helper, helpers.HELPER = helpers.HELPER, "/no/such"
        with pytest.raises(OSError, match="timeout needs the guardian"):
            owner.spawn(["sleep", "100"], timeout=0)
        helpers.HELPER = helper
        while reaper._owner.guardian.guardian._retry.left:
            time.sleep(0.01)
        assert owner.spawn(["sleep", "100"], timeout=0).wait(20) == -signal.SIGTERM


def shut_down_from_a_handler(sleep):
    """While this thread and others are at work. No shutdown may wait for a thread that waits for it."""
    import random

    import reaper._owner.reaper

    def work(owner):
        try:
            while True:
                owner.remove_after(f"{STAGE}/scratch-{rng.random()}")
                owner.stop(owner.spawn([sleep, "100"], timeout=100))
        except RuntimeError as error:
            assert "shut down" in str(error)

    reaper._owner.reaper._SPAWN_TIME = 1000
    rng = random.Random(0)
    for _ in range(25):
        owner = reaper.Reaper()
        signal.signal(signal.SIGALRM, lambda *_, owner=owner: owner.shutdown())
        threads = [threading.Thread(target=work, args=[owner]) for _ in range(3)]
        for thread in threads:
            thread.start()
        signal.setitimer(signal.ITIMER_REAL, 0.001 + rng.random() / 20)
        work(owner)
        for thread in threads:
            thread.join()
        assert owner.report.ok and not reaper.find(f"^{sleep}")


def race(seed, sleep):
    """Threads spawn, stop and name folders without a pause, while the main one exits."""
    import random

    import reaper

    def work(rng):
        try:
            while True:
                folder = f"{STAGE}/scratch-{rng.random()}"
                if rng.random() < 0.3:
                    owner.remove_after(folder)
                timeout = rng.choice([None, None, 0, 0.02, 100])
                job = owner.spawn(["sh", "-c", f"setsid {sleep} 100 & exec {sleep} 100"], timeout=timeout)
                if rng.random() < 0.4:
                    report = owner.stop(job, grace=rng.choice([0, 1]))
                    assert report.ok and job.wait(20) < 0, report
                    assert not owner.timed_out(job) or timeout in (0, 0.02)
        except RuntimeError as error:
            assert "shut down" in str(error)

    rng, owner = random.Random(seed), keep(reaper.Reaper(grace=1))
    for _ in range(4):
        threading.Thread(target=work, args=[random.Random(rng.random())], daemon=rng.random() < 0.7).start()
    time.sleep(rng.random() * 0.25)


if __name__ == "__main__":
    kit.main()
