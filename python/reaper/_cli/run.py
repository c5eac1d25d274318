"""Runs a command, and leaves nothing of it behind when it exits, times out, or
this command is killed.

It exits with the command's status, or as timeout(1) does: 124 time ran out,
125 run failed, 126 the command cannot be executed, 127 it was not found."""

from __future__ import annotations

import argparse
import signal

from .._base.log import cause, ending, some
from .._job.outcome import warn_of_abandoned
from .._job.policy import GRACE, KILL_WAIT, Policy
from .._runs.run import CannotStart, Ran, run
from .._runs.state import StateFiles
from .._runs.supervisor import Supervisor
from . import output
from .parser import FOLDER_HELP, GRACE_HELP, Parser, add_order, duration, order_of, path

EXAMPLES = """
reaper run -- torchrun --nproc-per-node 8 train.py
reaper run --timeout 2h --grace 5m -- python train.py
reaper run --name train --detach -- python train.py
reaper stop train
"""
TIMED_OUT, FAILURE, CANNOT_EXECUTE, NOT_FOUND = 124, 125, 126, 127
_START_FAILURES = {FileNotFoundError: NOT_FOUND, BlockingIOError: FAILURE}
_LOG_HELP = "append the output here (default with --detach: DIR/NAME.log)"
_GRACE_HELP = f"{GRACE_HELP} (default: {GRACE}s; after a TERM to run, its sender decides)"


def describe(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    add = parser.add_argument
    add("--name", help="write DIR/NAME.pid and DIR/NAME.env, for reaper stop")
    add("--state-dir", type=path, metavar="DIR", help=FOLDER_HELP)
    add("--detach", action="store_true", help="go on in the background, and print the command's pid")
    add("--log", type=path, metavar="FILE", help=_LOG_HELP)
    add("--timeout", type=duration, metavar="D", help="end the command after this long")
    add("--grace", type=duration, metavar="D", help=_GRACE_HELP)
    add_order(parser)
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the command and its arguments")


def perform(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command or not command[0]:
        raise ValueError("there is no command: write it after --")
    if arguments.detach and arguments.name is None and not arguments.log:
        raise ValueError("--detach needs --name or --log, or the output would be lost")
    if arguments.state_dir and arguments.name is None:
        raise ValueError("--state-dir needs --name")
    files = None if arguments.name is None else StateFiles.named(arguments.name, arguments.state_dir)
    log = arguments.log or (
        files.pid_path.removesuffix("pid") + "log" if files and arguments.detach else None
    )
    grace = GRACE if arguments.grace is None else arguments.grace
    policy = Policy(grace=grace, kill_wait=KILL_WAIT, **order_of(arguments))
    supervisor = Supervisor(policy, patient=arguments.grace is None)
    announce = (lambda pid: output.say(str(pid))) if arguments.detach else None
    try:
        ran = run(command, supervisor, files, log, arguments.timeout, announce)
    except CannotStart as failure:
        output.note(f"reaper run: error: {cause(failure.error)}")
        return _START_FAILURES.get(type(failure.error), CANNOT_EXECUTE)
    if ran.timed_out:
        output.note(f"reaper run: time ran out after {arguments.timeout:g}s")
    if ran.report.forced:
        output.note(f"reaper run: the grace was not enough for {some(ran.report.forced)}")
    warn_of_abandoned(ran.report)
    if arguments.detach and ran.status:  # Nobody is there to take the exit status.
        output.note(f"reaper run: the command {ending(ran.status)}")
    return _exit_code(ran)


def _exit_code(ran: Ran) -> int:
    if ran.timed_out:
        return 128 + signal.SIGKILL if ran.report.forced else TIMED_OUT
    if ran.status == -signal.SIGINT:  # A shell ends its loop only if its child died of the Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return FAILURE if ran.status is None else ran.status if ran.status >= 0 else 128 - ran.status
