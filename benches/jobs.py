"""The timed jobs. Each contender does its job once, checks the outcome, and returns the milliseconds."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import node
import processkit
import psutil
import reaper
from node import TOKEN

Contender = Callable[[], float]
COMMAND = [sys.executable, "-m", "reaper"]


@dataclass
class Job:
    name: str
    ours: Contender
    peer_name: str = ""
    peer: Contender | None = None
    floor: Contender | None = None


def timed(action: Callable[[], object], expected: object = None) -> float:
    began = time.perf_counter()
    answer = action()
    took = (time.perf_counter() - began) * 1000
    assert expected is None or answer == expected, "the contenders disagree"
    return took


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout


def members(root: int) -> list[int]:
    return [root, *(process.pid for process in reaper.descendants(root))]


@contextmanager
def tree(count: int, *words: str) -> Iterator[list[int]]:
    pids = members(node.crowd(count, "tree", *words))
    assert len(pids) == count
    yield pids
    reaper.reap(pids[0])
    node.settle(pids)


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
        assert len(json.loads(output(*COMMAND, "tree", "--json"))["processes"]) == len(psutil.pids())
        yield Job(
            "`tree`, whole command",
            lambda: timed(lambda: TOKEN in output(*COMMAND, "tree"), True),
            "ps -ef --forest",
            lambda: timed(lambda: TOKEN in output("ps", "-efww", "--forest"), True),
        )


def on_fresh(start: Callable[[], int], contender: Callable[[int], float]) -> Contender:
    def once() -> float:
        pids = members(start())
        time.sleep(0.03)
        took = contender(pids[0])
        node.settle(pids)
        return took

    return once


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

    def ours() -> float:
        owner = reaper.Reaper()
        root = int(owner.spawn(daemon, stdout=subprocess.PIPE).communicate()[0])
        return on_fresh(lambda: root, lambda _: timed(lambda: len(owner.shutdown().graceful), 64))()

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

    def start(popen: Callable[[list[str]], subprocess.Popen[bytes]]) -> float:
        return sum(timed(lambda: popen(["/bin/true"]).wait(), 0) for _ in range(100)) / 100

    with reaper.Reaper() as owner:
        yield Job(
            "`spawn` and wait for `true`", lambda: start(owner.spawn), floor=lambda: start(subprocess.Popen)
        )


def sweeping() -> Iterator[Job]:
    def shell_block() -> None:
        output("pgrep", "-f", TOKEN), output("pgrep", TOKEN), output("ps", "-eo", "comm,args")

    def sweep(*words: str, expected: str) -> float:
        return timed(lambda: expected in output(*COMMAND, "sweep", *words), True)

    def with_path() -> float:
        Path(f"/dev/shm/{TOKEN}-1").touch()
        return sweep(TOKEN, "--path", f"/dev/shm/{TOKEN}-*", expected="removed=1")

    def fuser() -> float:
        Path(f"/dev/shm/{TOKEN}-1").touch()
        return timed(lambda: (shell_block(), output("fuser", f"/dev/shm/{TOKEN}-1")))

    def floor() -> float:
        return node.native("match") + timed(lambda: output(sys.executable, "-c", "pass"))

    peer = ("pgrep, pgrep and ps", lambda: timed(shell_block))
    yield Job("`sweep PATTERN`, clean node", lambda: sweep(TOKEN, expected="procs=0"), *peer, floor)
    yield Job(
        "`sweep --preset all -n`, clean node",
        lambda: sweep("--preset", "all", "-n", expected="procs=0"),
        *peer,
        floor,
    )
    yield Job("`sweep` with no selector", lambda: sweep(expected="procs=0"), *peer)
    victims = on_fresh(lambda: node.crowd(64, "tree", TOKEN), lambda _: sweep(TOKEN, expected="reaped=64"))
    yield Job("`sweep PATTERN`, 64 victims and a rescan", victims, *peer)
    yield Job("`sweep PATTERN` with a candidate path", with_path, "the same and fuser", fuser)


def small_things() -> Iterator[Job]:
    def lag() -> float:
        code = "import os, signal, time; signal.pthread_sigmask(0, [15]); print(flush=True); signal.sigwait([15])"
        code += "; time.sleep(0.13); print(time.monotonic(), flush=True); os._exit(0)"
        with subprocess.Popen(
            [sys.executable, "-c", code], stdout=subprocess.PIPE, start_new_session=True
        ) as run:
            assert run.stdout and run.stdout.readline()
            subprocess.run([*COMMAND, "stop", "--pid", str(run.pid)], check=True, stdout=subprocess.DEVNULL)
            return (time.monotonic() - float(run.stdout.read())) * 1000

    def importing(statement: str) -> float:
        code = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
        return float(output(sys.executable, "-c", code)) * 1000

    yield Job("`stop`, from the last exit to its own", lag)
    yield Job(
        "`from reaper import Reaper`",
        lambda: importing("from reaper import Reaper"),
        "psutil",
        lambda: importing("import psutil"),
    )


def scan_memory() -> float:
    """The megabytes that listing every process adds."""
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return float(
        output(
            sys.executable,
            "-c",
            f"import reaper; before = {peak}; reaper.find(); print(({peak} - before) / 1000)",
        )
    )


def everything(*, large: bool) -> Iterator[Job]:
    for jobs in (looking(), stopping(large), owning(), sweeping(), small_things()):
        yield from jobs
