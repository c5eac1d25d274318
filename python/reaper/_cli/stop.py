"""Ends a run: one signal to all of it, then a wait until its last process has gone.

It never sends SIGKILL without --force, because a checkpoint may be half written.
Exit codes: 0 stopped or already gone, 1 no pid file, 2 still running, 3 bad input."""

from __future__ import annotations

import argparse
import os
import sys
from time import monotonic

from .._ladder import Ladder
from .._members import Members
from .._native import SIGTERM
from .._policy import Policy
from .._report import Entry, Report
from .._targets import lookup, recall, resolve
from .._text import count, label, printable, some
from . import output
from .parser import DONE, INTERRUPTED, NOTHING_TO_DO, STILL_THERE, Parser, duration, signal
from .reach import Reach
from .state import StateFiles

EXAMPLES = """
reaper stop train                     reads $ARTIFACT_ROOT/run_state/train.pid
reaper stop train --grace 30s --force
reaper stop --pid 4242 --leader-first
reaper stop --pid-file /run/trainer.pid --signal INT
"""
_DEFAULT_GRACE = "600"
_KILL_WAIT = 30.0
_SUPERVISOR_TIME = 1.0


def describe(parser: Parser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="the run whose state is in DIR/NAME.pid and DIR/NAME.env")
    add("--pid", type=int, help="this process, in place of a name")
    add("--pid-file", metavar="FILE", help="the process in this file, in place of a name")
    add("--state-dir", metavar="DIR", help="default: $ARTIFACT_ROOT/run_state, else ~/.local/state/reaper")
    add("--grace", type=duration, metavar="D", help="how long to wait (default: $GRACE_SECONDS, else 10m)")
    add("--force", action="store_true", help="send SIGKILL to what is left after the grace")
    add("--signal", type=signal, default=SIGTERM, metavar="SIG", help="the graceful signal (default: TERM)")
    add("--leader-first", action="store_true", help="signal the workers only once the leader has gone")
    add("--json", action="store_true", help="print one JSON document")


def perform(arguments: argparse.Namespace) -> int:
    if [arguments.name, arguments.pid, arguments.pid_file].count(None) != 2:
        raise ValueError("name one run: NAME, --pid or --pid-file")
    policy = Policy(
        grace=_default_grace() if arguments.grace is None else arguments.grace,
        kill_wait=_KILL_WAIT,
        signal=arguments.signal,
        force=arguments.force,
        leader_first=arguments.leader_first,
    )
    files = run = None
    if arguments.pid is not None:
        process = resolve(arguments.pid)
        reach = Reach.of_process(process) if process else Reach()
    else:
        named = arguments.name is not None
        files = (
            StateFiles.named(arguments.name, arguments.state_dir)
            if named
            else StateFiles(arguments.pid_file, owns_env=False)
        )
        if not (run := files.read()):
            return _conclude(
                arguments, Report(), "no pid file", f"there is no {files.pid_path}", NOTHING_TO_DO
            )
        run.refuse_if_foreign()
        reach = Reach.of_run(run)
    for note in reach.notes:
        output.note(f"reaper stop: {note}")

    report, interrupted = _climb(policy, reach)
    report.abandoned += [
        Entry(p.comm, p.pid, "in the run's group, but too young to be surely its own") for p in reach.doubtful
    ]
    if report.abandoned:
        _list_survivors(report, reach, arguments)
        left = f"{count(len(report.abandoned), 'process')} still running" + (
            ", state files kept" if files else ""
        )
        return _conclude(
            arguments, report, "still running", left, INTERRUPTED if interrupted else STILL_THERE
        )
    if files and run:
        if not run.before_this_boot and (supervisor := recall(run.supervisor)):
            supervisor._wait(_SUPERVISOR_TIME)
        _remove(files)
    if ended := len(report.graceful) + len(report.forced):
        killed = f", {len(report.forced)} by SIGKILL" if report.forced else ""
        return _conclude(
            arguments,
            report,
            "stopped",
            f"stopped {count(ended, 'process')} in {report.elapsed:.1f}s{killed}",
            DONE,
        )
    return _conclude(
        arguments, report, "not running", "not running" + (", stale state removed" if files else ""), DONE
    )


def _default_grace() -> float:
    try:
        return duration(os.environ.get("GRACE_SECONDS") or _DEFAULT_GRACE)
    except argparse.ArgumentTypeError as error:
        raise ValueError(f"GRACE_SECONDS: {error}") from None


def _climb(policy: Policy, reach: Reach) -> tuple[Report, bool]:
    """Also says whether Ctrl-C ended the wait."""
    output.listen(warnings=False, steps=False)
    members = reach.members(look_only=False)
    progress = _Progress(members)
    ladder = Ladder(policy, members, interrupt_forces=False, progress=progress.show)
    try:
        return ladder.run(), False
    except KeyboardInterrupt:
        if not ladder.report:
            raise
        return ladder.report, True
    finally:
        progress.clear()


def _remove(files: StateFiles) -> None:
    try:
        with files.locked():
            files.remove()
    except OSError as error:
        output.note(f"reaper stop: the run has ended, but its state files stay: {output.cause(error)}")


def _list_survivors(report: Report, reach: Reach, arguments: argparse.Namespace) -> None:
    import shlex

    for entry in report.abandoned[:50]:
        output.note(f"  {entry}")
    program = [sys.executable, "-m", "reaper"] if sys.argv[0].endswith("__main__.py") else [sys.argv[0]]
    survivors = {entry.pid for entry in report.abandoned}
    if reach.doubtful or (arguments.pid is not None and arguments.pid not in survivors):
        processes = list(filter(None, map(lookup, filter(None, survivors))))
        targets = [["--pid", str(process.pid)] for process in processes if process.ppid not in survivors]
    elif arguments.pid is not None:
        targets = [["--pid", str(arguments.pid)]]
    elif arguments.pid_file:
        targets = [["--pid-file", os.path.abspath(arguments.pid_file)]]
    else:
        targets = [
            [arguments.name, "--state-dir", StateFiles.named(arguments.name, arguments.state_dir).folder]
        ]
    if reach.doubtful or not arguments.force:
        output.note("If they are the run's, stop them with:" if reach.doubtful else "To kill them, run:")
        for target in targets[:50]:
            forcing = [] if reach.doubtful else ["--force", "--grace", "0"]
            output.note(f"  {shlex.join([*program, 'stop', *target, *forcing])}")


def _conclude(arguments: argparse.Namespace, report: Report, status: str, summary: str, code: int) -> int:
    subject = arguments.name or arguments.pid_file or f"pid {arguments.pid}"
    if arguments.json:
        output.document({"status": status, **report.as_dict(), "ok": code == DONE})
    (output.say if code == DONE and not arguments.json else output.note)(f"{subject}: {summary}")
    return code


class _Progress:
    """One line that is redrawn on a terminal; an occasional one in a log."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._screen = output.Screen(output.STDERR)
        self._next = monotonic() + (0.5 if self._screen.is_terminal else 2)
        self._pause = 0.25 if self._screen.is_terminal else 5.0
        self._drawn = False

    def show(self, left: float) -> None:
        if monotonic() < self._next or not (living := self._members.tree.living()):
            return
        self._next = monotonic() + self._pause
        names = some(list(map(label, living)), 5)
        line = f"waiting for {count(len(living), 'process')}, {output.clock(left)} left: {names}"
        if self._screen.is_terminal:
            output.write(output.STDERR, f"\r{self._screen.cut(printable(line), 1)}\x1b[K")
            self._drawn = True
        else:
            output.note(line)
            self._pause = min(self._pause * 2, 60)

    def clear(self) -> None:
        if self._drawn:
            output.write(output.STDERR, "\r\x1b[K")
