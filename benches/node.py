"""The node that the benchmark measures on."""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import psutil

NATIVE = "/tmp/native"
SHAPES = ("tree", "flat", "deep", "threads", "long", "users", "orphans")
TOKEN = "tok" + secrets.token_hex(4)


def prepare() -> None:
    if os.environ.get("REAPER_SANDBOX") != os.readlink("/proc/self/ns/pid"):
        sys.exit("the benchmark sweeps, so it runs only under tools/sandbox: use make bench")
    source = Path(__file__).with_name("native.c")
    subprocess.run(["cc", "-O2", "-w", "-static", "-pthread", "-o", NATIVE, source], check=True)


def native(*words: object) -> float:
    """A pid, or a floor in milliseconds."""
    return float(subprocess.check_output([NATIVE, *map(str, words)]))


def crowd(count: int, shape: str = "tree", *words: str) -> int:
    return int(native("crowd", shape, count, *words))


def fill(count: int, shape: str) -> None:
    words = ["--config", "/some/where/settings.yaml"] * (100 if shape == "long" else 1)
    part = 500 if shape == "deep" else count  # The kernel's cost of a fork grows with the depth.
    for done in range(0, count, part):
        crowd(min(part, count - done), shape, *words)


def is_running(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD) or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def settle(pids: list[int]) -> None:
    """Checks that a contender has ended them all, and waits until they have been collected."""
    assert not any(map(is_running, pids)), "a contender left a process running"
    deadline = time.monotonic() + 2
    while any(map(psutil.pid_exists, pids)) and time.monotonic() < deadline:
        time.sleep(0.005)
    time.sleep(0.03)
