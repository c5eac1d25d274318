"""The programs of real/test_pools.py. `how` is "tracked" or "children"."""

import os
import sys
import time

import kit
from kit import event, idle, ready, saves, wait_for


def refuse_other_hosts(name, arguments):
    """dask can find its own address by aiming at a public one. Spawned workers import this file too."""
    if name in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif name in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", "localhost"):
        event("network", f"{name} {host}")
        raise RuntimeError(f"{host} is not loopback")


def open_reaper(how):
    import reaper

    return reaper.Reaper(children=how == "children")


def assert_all_gone(owner, workers):
    import reaper
    from reaper._job.programs import serves_others

    assert owner.report.ok and not owner.report.forced and not owner.report.errors, owner.report
    assert set(workers) <= {entry.pid for entry in owner.report.graceful}, owner.report
    time.sleep(0.7)
    assert [each for each in reaper.descendants(os.getpid()) if not serves_others(each)] == []


def save_on_term(name, seconds):
    saves(name, seconds)
    idle(name)


def loky(how, owner):
    from joblib.externals.loky import get_reusable_executor

    pool = get_reusable_executor(2)
    return owner.track(pool) if how == "tracked" else pool


def loky_trials(how):
    for _ in range(3):
        with open_reaper(how) as owner:
            worker = loky(how, owner).submit(os.getpid).result()
    assert_all_gone(owner, [worker])


def joblib_trials():
    import joblib

    seen = set()
    for _ in range(4):
        with open_reaper("children") as owner:
            workers = set(joblib.Parallel(2)(joblib.delayed(os.getpid)() for _ in range(4)))
        assert not workers & seen
        seen |= workers
    assert_all_gone(owner, workers)


def joblib_before_and_after():
    import joblib

    def workers():
        return set(joblib.Parallel(2)(joblib.delayed(os.getpid)() for _ in range(4)))

    workers()
    with open_reaper("children") as owner:
        assert workers()
    assert owner.report.ok and not owner.report.graceful and workers()


def loky_savers(how):
    with open_reaper(how) as owner:
        pool = loky(how, owner)
        pool.submit(save_on_term, "quick", 0.01)
        pool.submit(save_on_term, "slow", 1)
        workers = [kit.pid_of("quick"), kit.pid_of("slow")]
    assert_all_gone(owner, workers)


def dask(how, owner, workers, **options):
    from distributed import LocalCluster

    cluster = LocalCluster(
        host="127.0.0.1", dashboard_address=None, n_workers=workers, threads_per_worker=1, **options
    )
    return owner.track(cluster) if how == "tracked" else cluster


def dask_trials(how):
    for _ in range(2):
        with open_reaper(how) as owner:
            cluster = dask(how, owner, 1)
            worker = cluster.get_client().submit(os.getpid).result()
        assert cluster.status.name == "closed"
        assert_all_gone(owner, [worker])


def get_ready_to_save(name, seconds):
    saves(name, seconds)
    ready(name)


def dask_savers(how):
    """The slow one has joined the cluster later, and outlasts the time that a closing nanny gives it."""
    with open_reaper(how) as owner:
        cluster = dask(how, owner, 1)
        client = cluster.get_client()
        (first,) = client.run(get_ready_to_save, "quick", 0.01)
        cluster.scale(2)
        client.wait_for_workers(2)
        client.run(get_ready_to_save, "slow", 6, workers=list(set(client.nthreads()) - {first}))
        workers = [kit.pid_of("quick"), kit.pid_of("slow")]
    assert_all_gone(owner, workers)


def async_dask(how):
    import asyncio

    async def main():
        async with open_reaper(how) as owner:
            cluster = await dask(how, owner, 1, asynchronous=True)
            workers = [nanny.pid for nanny in cluster.workers.values()]
        await asyncio.to_thread(assert_all_gone, owner, workers)
        assert cluster.status.name == "closed"

    asyncio.run(main())


def dask_owner(how):
    """One worker, which has joined later, leaves a daemon."""
    cluster = dask(how, open_reaper(how), 0)
    cluster.scale(1)
    cluster.get_client().submit(os.system, "setsid sleep 100 &").result()
    idle("owner")


def restart_children():
    import subprocess
    import threading

    def supervise():
        while True:
            child = subprocess.Popen(["sleep", "100"])
            ready("child", child.pid)
            child.wait()

    with open_reaper("children") as owner:
        os.mkdir(owner.remove_after(f"{kit.STAGE}/scratch"))
        threading.Thread(target=supervise, daemon=True).start()
        wait_for("child")
    assert not owner.report.ok and os.path.exists(f"{kit.STAGE}/scratch"), owner.report


if __name__ in ("__main__", "__mp_main__"):
    sys.addaudithook(refuse_other_hosts)
if __name__ == "__main__":
    kit.main()
