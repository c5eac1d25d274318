"""Ends a run: signals the processes that save, and then the rest, each once.

It sends no SIGKILL unless asked, because a checkpoint may be half written.
Exit codes: 0 stopped or gone, 1 no pid file, 2 still running, 3 bad input."""

from __future__ import annotations

import argparse
import os
import signal
import sys

from .._base.log import cause, count, ending
from .._base.process import lookup, tops
from .._base.report import Report
from .._job.policy import KILL_WAIT, Policy
from .._runs.stop import Stopped, conclude, stop
from .._runs.target import Target
from . import output
from .parser import (
    DONE,
    FOLDER_HELP,
    INTERRUPTED,
    NOTHING_TO_DO,
    STILL_THERE,
    Parser,
    add_order,
    duration,
    order_of,
    path,
)
from .parser import signal as signal_argument
from .progress import Progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._runs.state import StateFiles

EXAMPLES = """
reaper stop train        reads $ARTIFACT_ROOT/run_state/train.pid
reaper stop train --grace 30s --force
reaper stop --pid 4242 --launcher my-launcher
reaper stop --pid-file /run/trainer.pid --signal INT
"""
_DEFAULT_GRACE = "600"
_MOST_LISTED = 50


def describe(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] (NAME | --pid PID | --pid-file FILE)"
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="the run whose state is in DIR/NAME.pid and DIR/NAME.env")
    add("--pid", type=int, help="this process, in place of a name")
    add("--pid-file", type=path, metavar="FILE", help="the process in this file, in place of a name")
    add("--state-dir", type=path, metavar="DIR", help=FOLDER_HELP)
    add("--grace", type=duration, metavar="D", help="how long to wait (default: $GRACE_SECONDS, else 10m)")
    add("--force", action="store_true", help="send SIGKILL to what is left after the grace")
    add(
        "--signal",
        type=signal_argument,
        default=signal.SIGTERM,
        metavar="SIG",
        help="the graceful signal (default: TERM)",
    )
    add_order(parser)
    add("--json", action="store_true", help="print one JSON document")


def perform(arguments: argparse.Namespace) -> int:
    policy = Policy(
        grace=_default_grace() if arguments.grace is None else arguments.grace,
        kill_wait=KILL_WAIT,
        signal=arguments.signal,
        force=arguments.force,
        **order_of(arguments),
    )
    files, words = _target(arguments)
    run = files.read() if files else None
    if files and not run:
        stopped, code, status = Stopped(Report()), NOTHING_TO_DO, "no pid file"
        summary = f"there is no {files.pid_path}{_hint(arguments.name or '', files.pid_path)}"
    else:
        target = (
            Target.of_run(run, files.pids_of_other_runs) if files and run else Target.of_pid(arguments.pid)
        )
        progress = Progress()

        def note(text: str) -> None:
            progress.clear()
            output.note(f"reaper stop: {text}")

        _end_as_on_ctrl_c()
        try:
            stopped = stop(target, policy, note, progress.show)
        except OSError as error:  # Signals may have been sent, so this is no longer bad input.
            note(f"error: {cause(error)}")
            return STILL_THERE
        finally:
            progress.clear()
        if files and run:
            conclude(stopped, files, run, note)
        code = DONE if not stopped.report.abandoned else INTERRUPTED if stopped.interrupted else STILL_THERE
        if code != DONE:
            _list_survivors(stopped, words, forced=policy.force and code != INTERRUPTED)
        status, summary = _summarise(stopped, has_files=bool(files))
    if arguments.json:
        outcome = {"ok": code == DONE, "exit_status": stopped.exit_status}
        output.document({"status": status, **stopped.report.as_dict(), **outcome})
    subject = arguments.name or arguments.pid_file or f"pid {arguments.pid}"
    (output.say if code == DONE and not arguments.json else output.note)(f"{subject}: {summary}")
    return code


def _end_as_on_ctrl_c() -> None:
    """Dying of a hang-up or a TERM would leave the shells that the ladder has paused stopped for good."""
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def _default_grace() -> float:
    try:
        return duration(os.environ.get("GRACE_SECONDS") or _DEFAULT_GRACE)
    except argparse.ArgumentTypeError as error:
        raise ValueError(f"GRACE_SECONDS: {error}") from None


def _target(arguments: argparse.Namespace) -> tuple[StateFiles | None, list[str]]:
    """The state files, and words that name the same run from any folder and environment."""
    if [arguments.name, arguments.pid, arguments.pid_file].count(None) != 2:
        raise ValueError("name one run: NAME, --pid or --pid-file")
    if arguments.pid is not None:
        return None, ["--pid", str(arguments.pid)]
    from .._runs.state import StateFiles

    if arguments.pid_file:
        files = StateFiles(arguments.pid_file, by_name=False)
        return files, ["--pid-file", files.pid_path]
    if "/" in arguments.name:
        raise ValueError(f"{arguments.name!r} is not a run's name: for a file, use --pid-file")
    files = StateFiles.named(arguments.name, arguments.state_dir)
    return files, [arguments.name, "--state-dir", files.folder]


def _hint(name: str, pid_path: str) -> str:
    if os.path.exists(log := pid_path.removesuffix(".pid") + ".log"):
        return f"; the log of an earlier run is {log}"
    if name.endswith(".pid"):
        return "; leave .pid off a name, or use --pid-file"
    return f"; for a process, use --pid {name}" if name.isdecimal() else ""


def _list_survivors(stopped: Stopped, words: list[str], *, forced: bool) -> None:
    """Lists them, and the commands that would go further."""
    for entry in stopped.report.abandoned[:_MOST_LISTED]:
        output.note(f"  {entry}")
    survivors = {entry.pid for entry in stopped.report.abandoned if entry.pid}
    targets = [words]
    if words[0] == "--pid" and int(words[1]) not in survivors:
        # Nothing leads from that pid to them any more.
        targets = [["--pid", str(top.pid)] for top in tops(list(filter(None, map(lookup, survivors))))]
    if stopped.doubtful:
        _suggest(
            "If they are the run's, stop them with:",
            [["--pid", str(top.pid)] for top in tops(stopped.doubtful)],
        )
    elif not forced:
        if any(member.waits_for for member in stopped.waiting):
            _suggest("To signal those that wait, run:", [[*target, "--all-at-once"] for target in targets])
        _suggest("To kill them, run:", [[*target, "--force", "--grace", "0"] for target in targets])


def _suggest(purpose: str, targets: list[list[str]]) -> None:
    import shlex

    program = [sys.executable, "-m", "reaper"] if sys.argv[0].endswith("__main__.py") else [sys.argv[0]]
    for at, target in enumerate(targets[:_MOST_LISTED]):
        if not at:
            output.note(purpose)
        output.note(f"  {shlex.join([*program, 'stop', *target])}")


def _summarise(stopped: Stopped, *, has_files: bool) -> tuple[str, str]:
    """The status for JSON, and a line for people."""
    report = stopped.report
    outcome = "" if stopped.exit_status is None else f"; the command {ending(stopped.exit_status)}"
    if report.abandoned:
        kept = ", state files kept" if has_files else ""
        return "still running", f"{count(len(report.abandoned), 'process')} still running{kept}{outcome}"
    if ended := len(report.graceful) + len(report.forced):
        killed = f", {len(report.forced)} by SIGKILL" if report.forced else ""
        for entry in [entry for entry in report.forced if entry.reason != "killed"][:_MOST_LISTED]:
            output.note(f"  {entry}")
        return "stopped", f"stopped {count(ended, 'process')} in {report.elapsed:.1f}s{killed}{outcome}"
    return "not running", (
        "not running, stale state removed" if stopped.removed_files else "not running"
    ) + outcome
