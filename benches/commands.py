"""The jobs that go through the command line. Each is timed from start to exit."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import node
import psutil
from jobs import Job, on_fresh, output, timed, tree
from node import TOKEN

COMMAND = [sys.executable, "-m", "reaper"]


def empty_program() -> float:
    return timed(lambda: output(sys.executable, "-m", "benches.empty"), "nothing\n")


def floor() -> float:
    return node.native("match") + empty_program()


def drawing() -> Iterator[Job]:
    with tree(64, TOKEN):
        assert len(json.loads(output(*COMMAND, "tree", "--json"))["processes"]) == len(psutil.pids())
        peer = ("ps -ef --forest", lambda: timed(lambda: TOKEN in output("ps", "-efww", "--forest"), True))
        yield Job(
            "`reaper tree`", lambda: timed(lambda: TOKEN in output(*COMMAND, "tree"), True), *peer, floor
        )
        yield Job(
            "`reaper tree PATTERN`",
            lambda: timed(lambda: TOKEN in output(*COMMAND, "tree", TOKEN), True),
            *peer,
            floor,
        )


def shell_block() -> None:
    output("pgrep", "-f", TOKEN), output("pgrep", TOKEN), output("ps", "-eo", "comm,args")


def sweep(*words: str, expected: str) -> float:
    return timed(lambda: expected in output(*COMMAND, "sweep", *words), True)


def plain_sweep() -> float:
    return sweep(TOKEN, expected="procs=0")


def sweep_with_path() -> float:
    Path(f"/dev/shm/{TOKEN}-1").touch()
    return sweep(TOKEN, "--path", f"/dev/shm/{TOKEN}-*", expected="removed=1")


def stop(root: int) -> float:
    return timed(lambda: "stopped 64" in output(*COMMAND, "stop", "--pid", root), True)


sweep_of_64 = on_fresh(lambda: node.crowd(64, "tree", TOKEN), lambda _: sweep(TOKEN, expected="reaped=64"))
stop_64 = on_fresh(lambda: node.crowd(64), stop)


def sweeping() -> Iterator[Job]:
    def fuser() -> float:
        Path(f"/dev/shm/{TOKEN}-1").touch()
        return timed(lambda: (shell_block(), output("fuser", f"/dev/shm/{TOKEN}-1")))

    peer = ("pgrep, pgrep and ps", lambda: timed(shell_block))
    yield Job("`reaper sweep PATTERN`, clean node", plain_sweep, *peer, floor)
    yield Job(
        "`reaper sweep --preset all -n`, clean node",
        lambda: sweep("--preset", "all", "-n", expected="procs=0"),
        *peer,
        floor,
    )
    yield Job("`reaper sweep` with no selector", lambda: sweep(expected="procs=0"), *peer)
    yield Job("`reaper sweep PATTERN`, 64 victims", sweep_of_64, *peer)
    yield Job("`reaper sweep PATTERN` with a candidate path", sweep_with_path, "the same and fuser", fuser)


def running_and_stopping() -> Iterator[Job]:
    def lag() -> float:
        code = "import os, signal, time; signal.pthread_sigmask(0, [15]); print(flush=True); signal.sigwait([15])"
        code += "; time.sleep(0.13); print(time.monotonic(), flush=True); os._exit(0)"
        with subprocess.Popen(
            [sys.executable, "-c", code], stdout=subprocess.PIPE, start_new_session=True
        ) as run:
            assert run.stdout and run.stdout.readline()
            subprocess.run([*COMMAND, "stop", "--pid", str(run.pid)], check=True, stdout=subprocess.DEVNULL)
            return (time.monotonic() - float(run.stdout.read())) * 1000

    yield Job("`reaper stop --pid`, 64 processes", stop_64, floor=empty_program)
    yield Job("`reaper stop`, from the last exit to its own", lag)
    yield Job(
        "`reaper run -- echo`",
        lambda: timed(lambda: output(*COMMAND, "run", "--", "echo"), "\n"),
        floor=empty_program,
    )


def everything() -> Iterator[Job]:
    for jobs in (drawing(), sweeping(), running_and_stopping()):
        yield from jobs
