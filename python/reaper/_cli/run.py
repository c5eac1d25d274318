"""Runs a command, and leaves nothing of it behind when it exits, times out, or
this command is killed.

It exits with the command's status, or as timeout(1) does: 124 time ran out,
125 run failed, 126 the command cannot be executed, 127 it was not found."""

from __future__ import annotations

import argparse
import os
import signal
from contextlib import nullcontext, suppress

from .._base.calls import within
from .._base.deadline import is_readable
from .._base.log import some
from .._base.process import is_running
from .._job.policy import GRACE, signal_name
from .._runs.state import FOLDER_HELP, StateFiles
from .._runs.supervisor import Supervisor
from .._runs.target import Reach
from . import output
from .parser import DONE, GRACE_HELP, Parser, add_wait, duration, path

EXAMPLES = """
reaper run -- torchrun --nproc-per-node 8 train.py
reaper run --timeout 2h --grace 5m -- python train.py
reaper run --name train --detach -- python train.py
reaper stop train
"""
TIMED_OUT, FAILURE, CANNOT_EXECUTE, NOT_FOUND = 124, 125, 126, 127
_START_FAILURES = {FileNotFoundError: NOT_FOUND, BlockingIOError: FAILURE}
_LOG_HELP = "append the output here (default with --detach: DIR/NAME.log)"
_START_TIME, _OPEN_TIME = 60.0, 10.0
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT


def describe(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    add = parser.add_argument
    add("--name", help="write DIR/NAME.pid and DIR/NAME.env, for reaper stop")
    add("--state-dir", type=path, metavar="DIR", help=FOLDER_HELP)
    add("--detach", action="store_true", help="go on in the background, and print the command's pid")
    add("--log", type=path, metavar="FILE", help=_LOG_HELP)
    add("--timeout", type=duration, metavar="D", help="end the command after this long")
    add_wait(parser, "--grace", GRACE, GRACE_HELP)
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
    log = arguments.log
    if files:
        log = log or (files.pid_path.removesuffix("pid") + "log" if arguments.detach else None)
        files.make_folder()
    _open_standard_streams()
    descriptor = within(_OPEN_TIME, f"opening {log}", lambda: os.open(log, _APPEND, 0o666)) if log else None
    launcher = _detach() if arguments.detach else None

    supervisor = Supervisor(arguments.grace)
    try:
        with files.locked() if files else nullcontext():
            if files:
                _claim(files)
            try:
                popen = supervisor.start(command, descriptor)
            except OSError as error:
                output.note(f"reaper run: error: {output.cause(error)}")
                return _START_FAILURES.get(type(error), CANNOT_EXECUTE)
            if files:
                files.record(popen.pid, supervisor.work.root, supervisor.work.mark)
        if launcher and descriptor:
            _let_launcher_go(launcher, popen.pid, descriptor)
        if timed_out := supervisor.watch(popen.pid, arguments.timeout):
            output.note(f"reaper run: time ran out after {arguments.timeout:g}s")
    finally:
        report = supervisor.finish()
        if files and report.ok:
            with suppress(OSError), files.locked():
                files.remove()
    if report.forced:
        output.note(f"reaper run: the grace was not enough for {some(report.forced)}")
    status = popen.poll()
    if launcher and status:  # Nobody is there to take the exit status.
        how = f"exited with status {status}" if status > 0 else f"was ended by {signal_name(-status)}"
        output.note(f"reaper run: the command {how}")
    return _exit_code(status, timed_out=timed_out, forced=bool(report.forced))


def _open_standard_streams() -> None:
    """A closed one would be the next descriptor opened."""
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(null, True)
    os.close(null)


def _detach() -> int:
    """Goes on in a new session, and returns a pipe on which to tell the launcher that the command runs."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        if not is_readable(reader, _START_TIME):
            raise TimeoutError(f"the command has not started yet; process {child} is still trying")
        os._exit(DONE if os.read(reader, 16) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) & 0xFF)
    os.setsid()
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    os.close(reader)
    return writer


def _let_launcher_go(launcher: int, pid: int, log: int) -> None:
    output.say(str(pid))
    for stream in (1, 2):
        os.dup2(log, stream)
    os.write(launcher, b"started")
    os.close(launcher)


def _claim(files: StateFiles) -> None:
    taken = f"a run of this name is still going (see {files.pid_path}): stop it, or choose another name"
    probe = StateFiles(files.pid_path, owns_env=True)
    if run := probe.read(claims_too=True):
        reach = Reach.of_run(run)
        starting = not run.pid and not run.before_this_boot and is_running(run.supervisor)
        if starting or reach.doubtful or reach.members(look_only=True).look():
            raise ValueError(taken)
        probe.remove()
    try:
        files.claim()
    except FileExistsError:
        raise ValueError(taken) from None


def _exit_code(status: int | None, *, timed_out: bool, forced: bool) -> int:
    if timed_out:
        return 128 + signal.SIGKILL if forced else TIMED_OUT
    if status == -signal.SIGINT:  # A shell ends its loop only if its child died of the Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return FAILURE if status is None else status if status >= 0 else 128 - status
