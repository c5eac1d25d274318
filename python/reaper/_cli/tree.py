"""Draws process trees, with state, age and memory.

With a pattern or a pid it shows what a kill would reach, orphans included.
With neither, it shows the whole node."""

from __future__ import annotations

import argparse

from .. import _native
from .._base.pipes import own_pipeline
from .._base.process import caller, resolve
from .._job.functions import descendants, find
from .._job.job import Job
from .._native import Process
from . import forest, output
from .parser import DONE, NOTHING_TO_DO, PATTERN_HELP, Parser

EXAMPLES = """
reaper tree
reaper tree vllm torchrun
reaper tree --pid 4242 --json
"""
_STATE_STYLES = {"D": output.RED, "T": output.YELLOW, "t": output.YELLOW, "Z": output.YELLOW}


def describe(parser: Parser) -> None:
    parser.usage = "%(prog)s [PATTERN...] [--pid PID] [--json]"
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help=PATTERN_HELP)
    add("--pid", type=int, action="append", default=[], help="the tree of this process")
    add("--json", action="store_true", help="print one JSON document, with nothing folded")


def perform(arguments: argparse.Namespace) -> int:
    processes = _select(arguments.patterns, arguments.pid)
    if arguments.json:
        fields = ("pid", "ppid", "pgid", "sid", "uid", "state", "comm", "cmdline", "start_time", "rss")
        output.document({"processes": [{name: getattr(p, name) for name in fields} for p in processes]})
    elif processes:
        _draw(processes)
    else:
        output.note("reaper tree: no process matches")
    return DONE if processes else NOTHING_TO_DO


def _select(patterns: list[str], pids: list[int]) -> list[Process]:
    if not patterns and not pids:
        found = {*find(), *_native.lineage()}
    else:
        roots = [root for root in map(resolve, pids) if root and root.is_alive()]
        roots += [each for root in roots for each in _stopped_with(root)]
        if matches := find(*patterns) if patterns else []:
            roots += set(matches) - own_pipeline()
        job = Job.of_processes(roots)
        found = {*roots, *job.living()}
        # A kill would stop short of these, but they belong in the picture.
        for process in (*job.spared, *found.intersection(_native.lineage())):
            found |= {process, *descendants(process)}
    processes = sorted(found - {caller()}, key=lambda process: process.pid)
    _native.load_cmdlines(processes)
    return processes


def _stopped_with(process: Process) -> list[Process]:
    from .._runs.target import Target

    try:
        return Target.of_pid(process.pid).job().living()
    except ValueError:  # It is one that `stop` refuses.
        return []


def _memory(size: float) -> str:
    unit = next(power for power in range(1, 7) if size < 1000 * 1024**power)
    amount = size / 1024**unit
    return f"{amount:.{1 if amount < 9.95 else 0}f}{' KMGTPE'[unit]}"


def _draw(processes: list[Process]) -> None:
    screen = output.Screen(output.STDOUT)
    digits = max(3, len(str(processes[-1].pid)))
    lines = [screen.paint(output.BOLD, screen.cut(f"{'PID':>{digits}} S    AGE   MEM COMMAND"))]
    for branch, group in forest.rows(processes, fold=True, unicode=screen.unicode):
        first = group[0]
        figures = f"{first.pid:>{digits}} {first.state} {output.clock(_native.age_of(first)):>6}"
        figures += f" {_memory(sum(process.rss for process in group)):>5} "
        times = f"{len(group)}x " if len(group) > 1 else ""
        line = screen.cut(figures + branch + times + forest.title(first))
        start, end = len(figures), len(figures) + len(branch)
        painted = (
            screen.paint(_STATE_STYLES.get(first.state), line[:start]),
            screen.paint(output.DIM, line[start:end]),
        )
        lines.append("".join(painted) + line[end:])
    screen.show(lines)
