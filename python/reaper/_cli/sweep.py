"""Cleans this node of leftover processes and their files, and prints one line.

With no selector it takes only what is provably left over. It spares its own
shell and pipeline, shared services, live Slurm jobs and files that are in use."""

from __future__ import annotations

import argparse
import sys

from .._sweep import GRACE, KILL_WAIT, sweep
from .._sweep.presets import PRESETS
from .._sweep.reasons import Hint
from . import output
from .parser import DONE, GRACE_HELP, PATTERN_HELP, STILL_THERE, Parser, add_wait, duration, size
from .strays import refuse_strays

EXAMPLES = """
reaper sweep --dry-run        what is left over, and why
reaper sweep my_trainer --path '/dev/shm/my-*'
reaper sweep --gpu 0,1 --max-gpu-mem 500MiB
srun --ntasks-per-node=1 python -m reaper sweep --preset all
"""
_OWN_OPTIONS = ("patterns", "preset", "path", "json", "verbose", "quiet")
"""The others go to `sweep` as they are."""


def describe(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] [PATTERN...]"
    add = parser.add_argument_group("what to take").add_argument
    add("patterns", nargs="*", metavar="PATTERN", help=PATTERN_HELP)
    add("--preset", action="append", default=[], metavar="NAME", help=f"{', '.join(PRESETS)} or all")
    add("--path", action="append", default=[], metavar="GLOB", help="files and folders to remove; quote it")
    add("--gpu", nargs="?", const=True, metavar="IDS", help="the holders of these GPUs, or of any")
    add("--job", metavar="ID", help="only this Slurm job, even if it is live; alone, all of it")

    group = parser.add_argument_group("how far to go")
    add = group.add_argument
    add("--exclude", action="append", default=[], metavar="PATTERN", help="spare these, with their trees")
    add("--older-than", type=duration, metavar="D", help="spare whatever is younger")
    users = group.add_mutually_exclusive_group()
    users.add_argument("--user", help="take only this user's (default: only your own)")
    users.add_argument("--all-users", action="store_true", help="take any user's")
    add("--exclusive", action="store_true", help="state that other Slurm jobs here have ended")

    group = parser.add_argument_group("how")
    add = group.add_argument
    add_wait(group, "--grace", GRACE, GRACE_HELP)
    add_wait(group, "--kill-wait", KILL_WAIT, "wait after KILL")
    add("--max-gpu-mem", type=size, metavar="SIZE", help="wait for every GPU to use less, or exit 2")
    add("-n", "--dry-run", action="store_true", help="show the selection, and touch nothing")
    add("--json", action="store_true", help="print one JSON document")
    volume = group.add_mutually_exclusive_group()
    volume.add_argument("-v", "--verbose", action="store_true", help="also show the selection and the steps")
    volume.add_argument("-q", "--quiet", action="store_true", help="print only the status line")


def perform(arguments: argparse.Namespace) -> int:
    refuse_strays(sys.argv[2:], arguments.patterns)
    output.listen(warnings=not arguments.quiet, steps=arguments.verbose)
    options = {name: value for name, value in vars(arguments).items() if name not in _OWN_OPTIONS}
    presets = [name for names in arguments.preset for name in names.split(",")]
    report = sweep(*arguments.patterns, presets=presets, paths=arguments.path, **options)
    if arguments.json:
        output.document(report.as_dict())
    for_people = not arguments.quiet and not arguments.json
    if arguments.verbose or (arguments.dry_run and for_people):
        from .verdicts import draw

        draw(report, output.Screen(output.STDOUT if arguments.dry_run and for_people else output.STDERR))
    elif for_people:
        for line in report._spared_for(Hint):
            output.note(f"reaper: {line}")
    (output.note if arguments.json else output.say)(str(report))
    return DONE if report.ok else STILL_THERE
