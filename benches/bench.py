"""Runs reaper and its peers in turn on one node, and prints the medians. Fails only if psutil is faster."""

import argparse
import compileall
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from statistics import median

import chart
import commands
import costs
import escapes
import library
import node
import reaper
import saves
from jobs import Contender


def show(row: list[str]) -> None:
    print(f"| {' | '.join(row)} |", flush=True)


def figure(value: float | None, unit: str) -> str:
    return "" if value is None else f"{value:,.{0 if value >= 20 else 1 if value >= 1 else 2}f}{unit}"


def medians(contenders: Sequence[Contender | None], rounds: int) -> list[float]:
    """They take turns, and the first round only warms up."""
    times = [[each() if each else 0 for each in contenders] for _ in range(rounds + 1)]
    return list(map(median, zip(*times[1:], strict=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=10_000, help="idle bystanders")
    parser.add_argument("--shape", choices=node.SHAPES, default="tree", help="of the bystanders")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", metavar="TEXT", help="the jobs whose name has this")
    parser.add_argument(
        "--short", action="store_true", help="leave out the 3 GiB job, the escapes and the saves"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as SVG")
    arguments = parser.parse_args()

    node.prepare()
    for module in (reaper, node):
        compileall.compile_dir(Path(module.__file__).parent, quiet=1)  # As pip does on installation.
    if not (arguments.short or arguments.only):
        header, *rows = escapes.table()
        for row in (header, ["---"] * len(header), *rows):
            show(row)
        print()
        for line in saves.table():
            print(line, flush=True)
    node.fill(arguments.processes, arguments.shape)
    print(
        f"\nAmong {arguments.processes:,} idle processes ({arguments.shape}), medians of {arguments.rounds}:\n"
    )
    show(["job", "reaper", "peer", "its time", "faster by", "floor"])
    show(["---", "---:", "---", "---:", "---:", "---:"])
    bars = []
    for job in chain(library.everything(large=not arguments.short), commands.everything()):
        if arguments.only in job.name:
            ours, peer, floor = medians((job.ours, job.peer, job.floor), arguments.rounds)
            times = [figure(each or None, " ms") for each in (ours, peer, floor)]
            show([job.name, times[0], job.peer_name, times[1], figure(peer / ours or None, "x"), times[2]])
            bars += [(job.name, job.peer_name, peer / ours)] if peer else []
    print()
    show(["job", "its time", "baseline", "ratio"])
    show(["---", "---:", "---:", "---:"])
    for name, *pair in costs.pairs(arguments.processes):
        if arguments.only in name:
            ours, baseline = medians(pair, arguments.rounds)
            show([name, figure(ours, " ms"), figure(baseline, " ms"), f"{ours / baseline:.2f}"])
    print(f"\n`find()` of every process adds {library.scan_memory():.1f} MB.")
    if arguments.chart:
        title = f"How many times faster than its peer reaper is, among {arguments.processes:,} processes"
        arguments.chart.write_text(chart.draw(title, bars))
    return any(peer == "psutil" and ratio < 1 for _, peer, ratio in bars)


if __name__ == "__main__":
    sys.exit(main())
