"""Cleans this node of leftover processes and their files, and prints one line.

With no selector it takes only what is provably left over. It spares its own
shell and pipeline, shared services, live Slurm jobs and files that are in use."""

from __future__ import annotations

import argparse
import sys

from .. import _native
from .._sweep import SweepReport, sweep
from .._sweep.presets import PRESETS
from .._sweep.reasons import Hint
from .._text import printable
from . import output
from .parser import DONE, STILL_THERE, Parser, duration, size

EXAMPLES = """
reaper sweep --dry-run        what is left over, and why
reaper sweep my_trainer --path '/dev/shm/my-*'
reaper sweep --gpu 0,1 --max-gpu-mem 500MiB
srun --ntasks-per-node=1 python -m reaper sweep --preset all
"""
_LONGEST_TITLE = 100


def describe(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] [PATTERN...]"
    add = parser.add_argument_group("what to take").add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="a regular expression for comm or command line")
    add("--preset", action="append", default=[], metavar="NAME", help=f"{', '.join(PRESETS)} or all")
    add("--path", action="append", default=[], metavar="GLOB", help="files and folders to remove; quote it")
    add(
        "--gpu",
        nargs="?",
        const=True,
        default=False,
        metavar="IDS",
        help="the holders of these GPUs, or of any",
    )
    add("--job", metavar="ID", help="only this Slurm job, even if it is live; alone, all of it")

    group = parser.add_argument_group("what to spare")
    group.add_argument(
        "--exclude", action="append", default=[], metavar="PATTERN", help="these, with their trees"
    )
    group.add_argument("--older-than", type=duration, metavar="D", help="whatever is younger")
    users = group.add_mutually_exclusive_group()
    users.add_argument("--user", help="all but this user's (default: all but your own)")
    users.add_argument("--all-users", action="store_true", help="nobody for who they are")
    group.add_argument("--exclusive", action="store_true", help="state that other Slurm jobs here have ended")

    group = parser.add_argument_group("how")
    add = group.add_argument
    add("--grace", type=duration, default=2, metavar="D", help="time between TERM and KILL (default: 2s)")
    add("--kill-wait", type=duration, default=10, metavar="D", help="time to wait after KILL (default: 10s)")
    add("--max-gpu-mem", type=size, metavar="SIZE", help="wait for every GPU to use less, or exit 2")
    add("-n", "--dry-run", action="store_true", help="show the selection, and touch nothing")
    add("--json", action="store_true", help="print one JSON document")
    volume = group.add_mutually_exclusive_group()
    volume.add_argument("-v", "--verbose", action="store_true", help="also show the selection and the steps")
    volume.add_argument("-q", "--quiet", action="store_true", help="print only the status line")


def perform(arguments: argparse.Namespace) -> int:
    _refuse_expanded_glob(sys.argv, arguments.patterns)
    output.listen(warnings=not arguments.quiet, steps=arguments.verbose)
    same = (
        "exclude",
        "job",
        "exclusive",
        "user",
        "all_users",
        "older_than",
        "gpu",
        "max_gpu_mem",
        "grace",
        "kill_wait",
    )
    report = sweep(
        *arguments.patterns,
        presets=[name for names in arguments.preset for name in names.split(",")],
        paths=arguments.path,
        dry_run=arguments.dry_run,
        **{name: getattr(arguments, name) for name in same},
    )
    if arguments.json:
        output.document(report.as_dict())
    if arguments.verbose or (arguments.dry_run and not arguments.quiet and not arguments.json):
        _draw(
            report,
            output.Screen(output.STDOUT if arguments.dry_run and not arguments.json else output.STDERR),
        )
    elif not arguments.quiet and not arguments.json:
        for line in report._spared_for(Hint):
            output.note(f"reaper: {line}")
    (output.note if arguments.json else output.say)(str(report))
    return DONE if report.ok else STILL_THERE


def _draw(report: SweepReport, screen: output.Screen) -> None:
    """Only the command line is ever cut, never the reason."""
    from . import forest

    verdicts = {entry.pid: ("spare", entry.reason) for entry in report.spared}
    verdicts |= {entry.pid: ("take", entry.reason) for entry in report.selected}
    processes = [report._processes[pid] for pid in sorted(report._processes)]
    _native.load_cmdlines(processes)
    digits = len(str(max(report._processes, default=0)))
    rows = []
    for branch, (process,) in forest.rows(processes, fold=False, unicode=screen.unicode):
        title = forest.title(process)
        title = title if len(title) <= _LONGEST_TITLE else title[: _LONGEST_TITLE - 3] + "..."
        rows.append((*verdicts[process.pid], f"{process.pid:>{digits}} {branch}{title}"))
    rows += [("remove", entry.reason, printable(entry.name)) for entry in report.selected_paths]
    rows += [("keep", entry.reason, printable(entry.name)) for entry in report.kept]
    lines = []
    for verb, reason, subject in rows:
        why = f"  ({printable(reason)})"
        subject = screen.cut(subject, min(7 + len(why), (screen.width or 0) // 2))
        style = output.RED if verb in ("take", "remove") else None
        lines.append(f"{screen.paint(style, f'{verb:6}')} {subject}{screen.paint(output.DIM, why)}")
    if report.unreadable:
        lines.append(f"(the files of {report.unreadable} other processes could not be read)")
    screen.show(lines)


def _refuse_expanded_glob(words: list[str], patterns: list[str]) -> None:
    """An unquoted glob becomes several words, of which all but the first would select processes."""
    for flag, path, following in zip(words, words[1:], words[2:], strict=False):
        expanded = flag == "--path" and not set(path) & set("*?[")
        if expanded and following.startswith("/") and following in patterns:
            raise ValueError(
                f"{following!r} would be a process pattern; did the shell expand --path? "
                "Quote the glob, or put the pattern first"
            )
