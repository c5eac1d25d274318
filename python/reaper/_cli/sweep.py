"""Cleans this node of leftover processes and their files, and logs each.

With no selector it takes only what is provably left over. It spares its own
shell and pipeline, shared services, live Slurm jobs and files that are in use."""

from __future__ import annotations

import argparse
import sys

from .._sweep.report import grouped
from .._sweep.request import GRACE, KILL_WAIT, Request
from .._sweep.steps import perform as sweep
from . import output
from .parser import DONE, GRACE_HELP, PATTERN_HELP, STILL_THERE, Parser, duration, size
from .slips import refuse_slips

EXAMPLES = """
reaper sweep --dry-run        what is left over, and why
reaper sweep my_trainer --path '/dev/shm/my-*'
reaper sweep --gpu 0,1 --port 29500 --max-gpu-mem 500MiB
srun --ntasks-per-node=1 python -m reaper sweep --preset all
"""
_OWN_OPTIONS = ("options", "json", "verbose", "quiet")
"""The others are the request."""
_PRESETS = "vllm, sglang, torch, ray, trtllm, prime-rl or all; multiprocessing; or one from the settings"


def describe(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] [PATTERN...]"
    add = parser.add_argument_group("what to take").add_argument
    add("patterns", nargs="*", metavar="PATTERN", help=PATTERN_HELP)
    add("--preset", dest="presets", action="append", default=[], metavar="NAME", help=_PRESETS)
    add(
        "--path",
        dest="paths",
        action="append",
        default=[],
        metavar="GLOB",
        help="files and folders to remove; quote it",
    )
    add("--gpu", nargs="?", const=True, metavar="IDS", help="the holders of these GPUs, or of any")
    add("--port", action="append", default=[], metavar="N", help="the listeners on this TCP port")
    add("--whole-user", action="store_true", help="all of --user's, once Slurm has no job of theirs here")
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
    add("--grace", type=duration, metavar="D", help=f"{GRACE_HELP} (default: {GRACE}s)")
    add(
        "--kill-wait",
        type=duration,
        default=KILL_WAIT,
        metavar="D",
        help=f"wait after KILL (default: {KILL_WAIT}s)",
    )
    add("--max-gpu-mem", type=size, metavar="SIZE", help="wait for every GPU to use less, or exit 2")
    add("-n", "--dry-run", action="store_true", help="show the selection, and touch nothing")
    add("--check", action="store_true", help="touch nothing; exit 2 if anything is left or in doubt")
    add("--json", action="store_true", help="print one JSON document")
    volume = group.add_mutually_exclusive_group()
    volume.add_argument("-v", "--verbose", action="store_true", help="also show the selection and the steps")
    volume.add_argument("-q", "--quiet", action="store_true", help="print only the status line")
    parser.set_defaults(options=parser.option_names)


def perform(arguments: argparse.Namespace) -> int:
    refuse_slips(sys.argv[2:], arguments.patterns, arguments.options)
    if arguments.verbose:
        output.show_steps()
    options = {name: value for name, value in vars(arguments).items() if name not in _OWN_OPTIONS}
    options["presets"] = [name for names in arguments.presets for name in names.split(",")]
    report = sweep(Request(**options), (lambda line: None) if arguments.quiet else output.note)
    if arguments.json:
        output.document(report.as_dict())
    for_people = not arguments.quiet and not arguments.json
    draws = (
        arguments.verbose
        or (arguments.dry_run and for_people)
        or (report.check and for_people and not report.ok)
    )
    if draws:
        from .selection import draw

        try:
            draw(report, output.Screen(output.STDOUT if report.dry_run and for_people else output.STDERR))
        except OSError as error:  # The work is done, and its status must still be told.
            output.note(f"reaper: cannot show the selection: {error}")
    drawn = {(entry.name, entry.pid) for entry in (*report.spared, *report.kept)} if draws else set()
    hints = [entry for entry in report.hints if for_people and (entry.name, entry.pid) not in drawn]
    for line in [] if arguments.quiet else [*grouped(hints), *report.warnings]:
        output.note(f"reaper: {line}")
    (output.note if arguments.json else output.say)(str(report))
    return DONE if report.ok else STILL_THERE
