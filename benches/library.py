"""The jobs that go through the Python interface."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

import node
import processkit
import psutil
import reaper
from jobs import Job, on_fresh, output, timed, tree
from node import TOKEN

FIELDS = ["ppid", "uids", "status", "name", "cmdline", "create_time"]


def psutil_find() -> set[int]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if TOKEN in process.name() or TOKEN in " ".join(process.cmdline()):
                found.add(process.pid)
    return found


def psutil_stop(root: int, grace: float = 30) -> None:
    """The recipe in psutil's documentation, with a forced step."""
    with suppress(psutil.NoSuchProcess):
        processes = [*psutil.Process(root).children(recursive=True), psutil.Process(root)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    end(process)
            processes = psutil.wait_procs(processes, timeout=grace)[1]


def looking() -> Iterator[Job]:
    with tree(64, TOKEN) as pids:
        root, below = pids[0], set(pids[1:])
        yield Job(
            "`find` on comm and command line",
            lambda: timed(lambda: {process.pid for process in reaper.find(TOKEN)}, set(pids)),
            "psutil",
            lambda: timed(psutil_find, set(pids)),
            lambda: node.native("match"),
        )
        yield Job(
            "`descendants`, 64 processes",
            lambda: timed(lambda: {process.pid for process in reaper.descendants(root)}, below),
            "psutil",
            lambda: timed(
                lambda: {each.pid for each in psutil.Process(root).children(recursive=True)}, below
            ),
            lambda: node.native("walk", root),
        )
        yield Job(
            "`find` of every process",
            lambda: timed(lambda: below < {process.pid for process in reaper.find()}, True),
            "psutil",
            lambda: timed(lambda: below < {process.pid for process in psutil.process_iter(FIELDS)}, True),
        )
    yield Job(
        "`sweep`, clean node",
        lambda: timed(lambda: reaper.sweep(TOKEN).selected, []),
        "psutil",
        lambda: timed(psutil_find, set()),
        lambda: node.native("match"),
    )


def kill_and_wait(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    psutil.Process(pid).wait()


def stopping(large: bool) -> Iterator[Job]:
    for count in (64, 2000):

        def start(count: int = count) -> int:
            return node.crowd(count)

        yield Job(
            f"`reap`, {count:,} processes",
            on_fresh(start, lambda root: timed(lambda: reaper.reap(root).ok, True)),
            "psutil",
            on_fresh(start, lambda root: timed(lambda: psutil_stop(root))),
            on_fresh(start, lambda root: node.native("stop", root)),
        )
    if large:

        def fill() -> int:
            return int(node.native("large", 3072))

        yield Job(
            "forced stop of a 3 GiB process",
            on_fresh(fill, lambda pid: timed(lambda: reaper.reap(pid, grace=0).ok, True)),
            "SIGKILL and wait",
            on_fresh(fill, lambda pid: timed(lambda: kill_and_wait(pid))),
            on_fresh(fill, lambda pid: node.native("kill", pid)),
        )


def owning() -> Iterator[Job]:
    daemon = [node.NATIVE, "crowd", "tree", "64"]

    def ours(shut_down: Callable[[reaper.Reaper], reaper.Report] = reaper.Reaper.shutdown) -> float:
        owner = reaper.Reaper()
        root = int(owner.spawn(daemon, stdout=subprocess.PIPE).communicate()[0])
        return on_fresh(lambda: root, lambda _: timed(lambda: len(shut_down(owner).graceful), 64))()

    def theirs() -> float:
        with processkit.ProcessGroup() as group:
            root = int(group.run(processkit.Command(daemon[0], daemon[1:])))
            return on_fresh(lambda: root, lambda _: timed(group.shutdown))()

    with processkit.ProcessGroup() as group:
        has_cgroup = group.mechanism == "cgroup_v2"  # Without one it loses the daemon.
    floor = on_fresh(lambda: node.crowd(64), lambda root: node.native("stop", root))
    yield Job(
        "`shutdown` of a spawned 64-process daemon",
        ours,
        "processkit-py",
        theirs if has_cgroup else None,
        floor,
    )
    loop = asyncio.new_event_loop()
    yield Job(
        "`ashutdown` of the same",
        lambda: ours(lambda it: loop.run_until_complete(it.ashutdown())),
        floor=floor,
    )

    def start(popen: Callable[[list[str]], subprocess.Popen[bytes]]) -> float:
        return sum(timed(lambda: popen(["/bin/true"]).wait(), 0) for _ in range(100)) / 100

    with reaper.Reaper() as owner:
        yield Job(
            "`spawn` and wait for `true`", lambda: start(owner.spawn), floor=lambda: start(subprocess.Popen)
        )
        yield Job(
            "`track` and `stop`, 64 processes",
            on_fresh(
                lambda: node.crowd(64), lambda root: timed(lambda: owner.stop(owner.track(root)).ok, True)
            ),
            "psutil",
            on_fresh(lambda: node.crowd(64), lambda root: timed(lambda: psutil_stop(root))),
            floor,
        )

    def track_and_release() -> float:
        with tree(64) as pids, reaper.Reaper(guard=False) as owner:
            return timed(lambda: owner.release(owner.track(pids[0])))

    yield Job("`track` and `release`, 64 processes", track_and_release)


def loading() -> Iterator[Job]:
    def importing(statement: str) -> float:
        code = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
        return float(output(sys.executable, "-c", code)) * 1000

    yield Job(
        "`from reaper import Reaper`",
        lambda: importing("from reaper import Reaper"),
        "psutil",
        lambda: importing("import psutil"),
    )


def scan_memory() -> float:
    """The megabytes that listing every process adds."""
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    code = f"import reaper; before = {peak}; reaper.find(); print(({peak} - before) / 1000)"
    return float(output(sys.executable, "-c", code))


def everything(*, large: bool) -> Iterator[Job]:
    for jobs in (looking(), stopping(large), owning(), loading()):
        yield from jobs
