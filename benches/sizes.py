"""Times each feature on a large input and on one ten times as large, through Python and the command line."""

import mmap
import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import node
import reaper
from commands import COMMAND
from jobs import members, timed
from node import TOKEN

Trial = Callable[[int], Iterator[tuple[Callable[[], object], list[object]]]]
"""Sets up an input of a size. It gives what to call, and the words of the command that does the same."""


def stopping(shape: str) -> Trial:
    def trial(size: int) -> Iterator[tuple[Callable[[], object], list[object]]]:
        pids = members(node.crowd(size, shape))
        yield lambda: reaper.reap(pids[0]).ok, ["stop", "--pid", pids[0]]
        node.settle(pids)

    return trial


def time_limits(size: int) -> Iterator[tuple[Callable[[], object], list[object]]]:
    def run() -> bool:
        with reaper.Reaper() as owner:
            jobs = [owner.spawn(["sleep", "600"], timeout=1) for _ in range(size)]
            return all(job.wait() == -15 and owner.timed_out(job) for job in jobs)

    yield run, []


def files(size: int) -> Iterator[tuple[Callable[[], object], list[object]]]:
    for number in range(size):
        os.mknod(f"/dev/shm/psm_{number:08x}")
    yield (
        lambda: len(reaper.sweep(paths="/dev/shm/psm_*").removed) == size,
        ["sweep", "-q", "--path", "/dev/shm/psm_*"],
    )
    assert not [name for name in os.listdir("/dev/shm") if name.startswith("psm_")]


@contextmanager
def holding(take: Callable[[ExitStack], object], processes: int = 1) -> Iterator[None]:
    """Forks processes that keep what `take` opens."""
    pids = []
    for _ in range(processes):
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            take(ExitStack())
            os.write(writer, b"!")
            time.sleep(600)
            os._exit(0)
        os.close(writer)
        pids.append(pid)
        assert os.read(reader, 1), "the set-up failed"
        os.close(reader)
    yield
    reaper.reap(pids, grace=0)
    for pid in pids:
        os.waitpid(pid, 0)


def sockets(size: int) -> Iterator[tuple[Callable[[], object], list[object]]]:
    """The ends of connections on loopback, 10,000 to a process, beside one listener that is to go."""

    def connect(kept: ExitStack) -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (10_100, 10_100))
        server = kept.enter_context(socket.create_server(("127.0.0.1", 0)))
        for _ in range(5000):
            kept.enter_context(socket.create_connection(server.getsockname()))
            kept.enter_context(server.accept()[0])
        KEPT.append(kept)

    with (
        holding(lambda _: KEPT.append(socket.create_server(("127.0.0.1", 29500)))),
        holding(connect, size // 10_000),
    ):
        yield lambda: reaper.sweep(port=29500).reaped == 1, ["sweep", "-q", "--port", 29500]


def mappings(size: int) -> Iterator[tuple[Callable[[], object], list[object]]]:
    """Workers with 10,000 mappings each, one of which is a semaphore that goes with them."""

    def work(_: ExitStack) -> None:
        with open("/dev/shm/sem.mp-abcd1234", "r+b") as file:
            KEPT.extend([mmap.mmap(file.fileno(), 0), *(mmap.mmap(-1, 4096) for _ in range(10_000))])
        with open("/proc/self/comm", "w") as comm:
            comm.write(TOKEN)

    with open("/dev/shm/sem.mp-abcd1234", "wb") as segment:
        segment.write(b"x")
    with holding(work, size):
        yield (
            lambda: reaper.sweep(TOKEN, presets="sglang").reaped == size,
            ["sweep", "-q", TOKEN, "--preset", "sglang"],
        )
    assert not os.path.exists("/dev/shm/sem.mp-abcd1234")


KEPT: list[object] = []
TRIALS: list[tuple[str, int, Trial]] = [
    ("stopping {:,} processes that all have a handler", 2000, stopping("handlers")),
    ("stopping a job under {:,} levels of wrappers", 50, stopping("wrappers")),
    ("{:,} jobs with a time limit of 1 s, from first spawn to last exit", 1000, time_limits),
    ("removing {:,} files from /dev/shm", 100_000, files),
    ("`--port` beside {:,} sockets", 50_000, sockets),
    ("sweeping {:,} processes with 10,000 mappings each", 8, mappings),
]


def command_line(words: list[object]) -> str:
    """Its time and its peak memory."""
    began = time.perf_counter()
    command = ["/usr/bin/time", "-f", "%M", *COMMAND, *map(str, words)]
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
    return f"{(time.perf_counter() - began) * 1000:,.0f} ms, {int(result.stderr.split()[-1]) / 1000:,.0f} MB"


def table(only: str) -> Iterator[list[str]]:
    yield ["job", "Python", "command", "Python, ten times the size", "command, ten times the size"]
    yield ["---", "---:", "---:", "---:", "---:"]
    for name, size, trial in TRIALS:
        row = [name.format(size)]
        for scaled in (size, 10 * size) if only in name else ():
            with contextmanager(trial)(scaled) as (call, words):
                row.append(f"{timed(call, True):,.0f} ms")
            with contextmanager(trial)(scaled) if words else ExitStack() as both:
                row.append(command_line(both[1]) if words else "")
        if row[1:]:
            yield row


if __name__ == "__main__":
    node.prepare()
    for cells in table("".join(sys.argv[1:])):
        print(f"| {' | '.join(cells)} |", flush=True)
