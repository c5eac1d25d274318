"""Which way of stopping a job lets it save. To run it alone: tools/sandbox .venv/bin/python benches/saves.py

A job has saved if each rank wrote its checkpoint, no later command began, and all of it went by itself.
Every tool sends TERM and no more in the time allowed, so the only difference is who gets it, and when.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import node
import psutil
import reaper

TOOLS = ("reaper", "plain kill", "killpg", "psutil recipe")
SECONDS_TO_START = 60
SECONDS_TO_END = 6
GRACE = 10
"""Longer than SECONDS_TO_END, so that no job counts which needed the end of reaper's grace."""

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
PLAY = shlex.join([sys.executable, str(Path(__file__).resolve().parents[1] / "tests/programs/save_jobs.py")])
RANK = f"{PLAY} rank"
TRAINER = f"{PLAY} rank_with_workers"
TORCHRUN = "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --no-python"
UV_RUN = "uv run --offline --no-project --no-cache"
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --host 127.0.0.1:2 -n 2"


@dataclass
class Job:
    name: str
    script: str
    ranks: int = 1
    launchers: tuple[str, ...] = ()

    def missing(self) -> list[str]:
        return [launcher for launcher in self.launchers if not shutil.which(launcher, path=PATH)]


JOBS = [
    Job("a trainer", f"exec {RANK}"),
    Job("a trainer with data workers", f"exec {TRAINER}"),
    Job("a trainer with a helper", f"exec {PLAY} rank_with_helper"),
    Job("rank 0 starts rank 1 and forwards", f"exec {PLAY} first_of_two_ranks", ranks=2),
    Job("a script with a next command", f"{TRAINER}; echo next >> ranks.events"),
    Job("a script with `tee`", f"{TRAINER} 2>&1 | tee log"),
    Job("a trap that forwards and waits", f"trap 'sleep 0.05; kill $!; wait' TERM; {RANK} & wait"),
    Job("a trap that forwards and exits", f"trap 'sleep 0.05; kill $!' TERM; {RANK} & wait"),
    Job("a trap that does not forward", f"trap 'echo bye' TERM; {TRAINER}; :"),
    Job("an unknown forwarder", f"exec {PLAY} forwarder {TRAINER}"),
    Job("an unknown launcher that kills early", f"exec {PLAY} impatient_launcher {RANK}"),
    Job("a driver that does not forward", f"exec {PLAY} driver {TRAINER}"),
    Job("a wrapper that reads the output", f"exec {PLAY} output_reader {RANK}"),
    Job("a spawner whose death interrupts", f"exec {PLAY} spawner", ranks=2),
    Job("`timeout` with a kill timer", f"exec timeout -k 0.3 60 {TRAINER}", launchers=("timeout",)),
    Job("`torchrun`", f"exec {TORCHRUN} {TRAINER}", ranks=2, launchers=("torchrun",)),
    Job("`uv run`", f"exec {UV_RUN} {TRAINER}", launchers=("uv",)),
    Job("`uv run torchrun`", f"exec {UV_RUN} {TORCHRUN} {TRAINER}", ranks=2, launchers=("uv", "torchrun")),
    # These two saves take longer than their launchers wait after a TERM: 2 s and 3 s.
    Job("`mpirun`", f"exec {MPIRUN} {RANK} 3", ranks=2, launchers=("mpirun",)),
    Job(
        "`micromamba run`",
        f'mkdir -p env/conda-meta; exec micromamba run -p "$PWD/env" {RANK} 4',
        launchers=("micromamba",),
    ),
]


def tree_of(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [*root.children(recursive=True), root]


def signal_each(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def stop(tool: str, root: int, owner: reaper.Reaper) -> None:
    if tool == "reaper":
        owner.shutdown()
    elif tool == "plain kill":
        os.kill(root, signal.SIGTERM)
    elif tool == "killpg":
        os.killpg(root, signal.SIGTERM)
    else:
        signal_each(tree_of(root), signal.SIGTERM)


def all_end_by(deadline: float, processes: list[psutil.Process]) -> bool:
    while time.monotonic() < deadline:
        if not any(node.is_running(process.pid) for process in processes):
            return True
        time.sleep(0.02)
    return False


def saves(tool: str, job: Job) -> bool:
    with tempfile.TemporaryDirectory() as folder, reaper.Reaper(grace=GRACE) as owner:
        events = Path(folder, "ranks.events")
        events.touch()
        start = owner.spawn if tool == "reaper" else subprocess.Popen
        root = start(
            ["bash", "-c", job.script],
            cwd=folder,
            env={**os.environ, "STAGE": folder, "TMPDIR": folder, "PATH": PATH},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        deadline = time.monotonic() + SECONDS_TO_START
        while events.read_text().count("ready") < job.ranks:
            assert root.poll() is None and time.monotonic() < deadline, f"{job.name} did not start"
            time.sleep(0.05)
        time.sleep(0.3)  # The launchers settle into their waits.

        members = tree_of(root.pid)
        deadline = time.monotonic() + SECONDS_TO_END
        stop(tool, root.pid, owner)
        ended = all_end_by(deadline, members)
        signal_each(members, signal.SIGKILL)
        root.wait()
        return ended and events.read_text().split() == ["ready"] * job.ranks + ["saved"] * job.ranks


def table(only: str = "", tools: tuple[str, ...] = TOOLS) -> Iterator[str]:
    """Yields the lines of a Markdown table as they become known, then the jobs that were left out."""

    def row(*cells: object) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    chosen = [job for job in JOBS if only in job.name]
    jobs = [job for job in chosen if not job.missing()]
    totals = dict.fromkeys(tools, 0)
    yield row("job", *tools)
    yield row(*["---"] * (1 + len(tools)))
    for job in jobs:
        saved = {tool: saves(tool, job) for tool in tools}
        totals = {tool: totals[tool] + saved[tool] for tool in tools}
        yield row(job.name, *("yes" if saved[tool] else "no" for tool in tools))
    yield row(f"saved, of {len(jobs)}", *totals.values())
    for job in chosen:
        if missing := job.missing():
            yield f"\nLeft out: {job.name}, for want of {' and '.join(missing)} on the PATH."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="the jobs whose name has this")
    parser.add_argument("--tool", choices=TOOLS, help="this one alone")
    arguments = parser.parse_args()
    node.prepare()
    for line in table(arguments.only, (arguments.tool,) if arguments.tool else TOOLS):
        print(line, flush=True)


if __name__ == "__main__":
    main()
