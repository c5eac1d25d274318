"""What a command costs over its baseline, timed in turn: on this node and on a small one, or beside a plain sweep.

Run as a program, it is the small node: it times each job whose name it is sent.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import commands
import node
from jobs import Contender, members, timed

SMALL = 100
OWNER = Path(__file__).with_name("owner.py")


def owners_death() -> float:
    """From the SIGKILL of an owner until the last of its job's 64 processes has gone."""
    command = [sys.executable, OWNER, node.NATIVE, "crowd", "tree", "64"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
        pids = members(int(owner.stdout.readline()))
        pidfds = list(map(os.pidfd_open, pids))
        time.sleep(0.05)
        took = timed(
            lambda: (owner.send_signal(signal.SIGKILL), [select.select([it], [], [], 30) for it in pidfds])
        )
    for pidfd in pidfds:
        os.close(pidfd)
    node.settle(pids)
    return took


ON_EITHER_NODE = {
    "stop": commands.stop_64,
    "death": owners_death,
    "sweep": commands.plain_sweep,
    "procps": lambda: timed(commands.shell_block),
}


def pairs(processes: int) -> Iterator[tuple[str, Contender, Contender]]:
    """Each job's name, the job, and its baseline."""
    command = [Path(__file__).parent.parent / "tools" / "sandbox", sys.executable, __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as small:

        def on_small(name: str) -> Contender:
            def ask() -> float:
                print(name, file=small.stdin, flush=True)
                return float(small.stdout.readline())

            return ask

        sizes = f"among {processes:,}, over among {SMALL}"
        yield f"`stop` of 64 processes: {sizes}", commands.stop_64, on_small("stop")
        yield f"from the owner's death to its job's end: {sizes}", owners_death, on_small("death")
        yield f"a plain sweep among {SMALL}, over pgrep, pgrep and ps", on_small("sweep"), on_small("procps")
    for name, job in (
        ("with a candidate file", commands.sweep_with_path),
        ("that kills 64", commands.sweep_of_64),
        ("with no selector", lambda: commands.sweep(expected="procs=0")),
    ):
        yield f"a sweep {name}, over a plain one", job, commands.plain_sweep


if __name__ == "__main__":
    node.prepare()
    node.fill(SMALL, "tree")
    for line in sys.stdin:
        print(ON_EITHER_NODE[line.strip()](), flush=True)
