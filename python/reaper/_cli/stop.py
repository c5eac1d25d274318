"""Ends a run: one signal to all of it, then a wait until all of it has gone.

It sends no SIGKILL unless asked, because a checkpoint may be half written.
Exit codes: 0 stopped or gone, 1 no pid file, 2 still running, 3 bad input."""

from __future__ import annotations

import argparse
import os
import sys

from .._base.log import count
from .._base.process import lookup, recall, tops
from .._base.report import Entry, Report
from .._job.ladder import Ladder
from .._job.policy import KILL_WAIT, Policy
from .._native import SIGTERM
from .._runs.run_record import Run
from .._runs.state import FOLDER_HELP, StateFiles
from .._runs.target import Reach
from . import output
from .parser import DONE, INTERRUPTED, NOTHING_TO_DO, STILL_THERE, Parser, duration, path, signal
from .progress import Progress

EXAMPLES = """
reaper stop train        reads $ARTIFACT_ROOT/run_state/train.pid
reaper stop train --grace 30s --force
reaper stop --pid 4242 --leader-first
reaper stop --pid-file /run/trainer.pid --signal INT
"""
_DEFAULT_GRACE = "600"
_DOUBT = "in the recorded group, but that may not be the same group any more"
_MOST_LISTED = 50
_SUPERVISOR_TIME = 1.0


def describe(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] (NAME | --pid PID | --pid-file FILE)"
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="the run whose state is in DIR/NAME.pid and DIR/NAME.env")
    add("--pid", type=int, help="this process, in place of a name")
    add("--pid-file", type=path, metavar="FILE", help="the process in this file, in place of a name")
    add("--state-dir", type=path, metavar="DIR", help=FOLDER_HELP)
    add("--grace", type=duration, metavar="D", help="how long to wait (default: $GRACE_SECONDS, else 10m)")
    add("--force", action="store_true", help="send SIGKILL to what is left after the grace")
    add("--signal", type=signal, default=SIGTERM, metavar="SIG", help="the graceful signal (default: TERM)")
    add("--leader-first", action="store_true", help="signal the workers only once the leader has gone")
    add("--json", action="store_true", help="print one JSON document")


def perform(arguments: argparse.Namespace) -> int:
    policy = Policy(
        grace=_default_grace() if arguments.grace is None else arguments.grace,
        kill_wait=KILL_WAIT,
        signal=arguments.signal,
        force=arguments.force,
        leader_first=arguments.leader_first,
    )
    files, words = _target(arguments)
    run = files.read() if files else None
    if files and not run:
        report, code, status, summary = (
            Report(),
            NOTHING_TO_DO,
            "no pid file",
            f"there is no {files.pid_path}",
        )
        summary += _hint(arguments.name or "")
    else:
        reach = Reach.of_run(run) if run else Reach.of_pid(arguments.pid)
        report, code = _climb(policy, reach)
        if code != DONE:
            _list_survivors(report, reach, words, forced=policy.force and code != INTERRUPTED)
        elif files and run:
            _remove(files, run)
        status, summary = _summarise(report, has_files=bool(files))
    if arguments.json:
        output.document({"status": status, **report.as_dict(), "ok": code == DONE})
    subject = arguments.name or arguments.pid_file or f"pid {arguments.pid}"
    (output.say if code == DONE and not arguments.json else output.note)(f"{subject}: {summary}")
    return code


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
    if arguments.pid_file:
        files = StateFiles(arguments.pid_file, owns_env=False)
        return files, ["--pid-file", files.pid_path]
    if "/" in arguments.name:
        raise ValueError(f"{arguments.name!r} is not a run's name: for a file, use --pid-file")
    files = StateFiles.named(arguments.name, arguments.state_dir)
    return files, [arguments.name, "--state-dir", files.folder]


def _hint(name: str) -> str:
    if name.endswith(".pid"):
        return "; leave .pid off a name, or use --pid-file"
    return f"; for a process, use --pid {name}" if name.isdecimal() else ""


def _climb(policy: Policy, reach: Reach) -> tuple[Report, int]:
    for note in reach.notes:
        output.note(f"reaper stop: {note}")
    output.listen(warnings=False, steps=False)  # Its one warning lists the survivors, as this command does.
    members = reach.members(look_only=False)
    progress = Progress(members)
    ladder = Ladder(policy, members, interrupt_forces=False, progress=progress.show)
    try:
        report, code = ladder.run(), STILL_THERE
    except KeyboardInterrupt:
        if not ladder.report:
            raise
        report, code = ladder.report, INTERRUPTED
    finally:
        progress.clear()
    # The tree, or the tag of an earlier `stop`, has vouched for those that turned out to be members.
    doubtful = [each for each in reach.doubtful if not members.tree.includes(each._identity)]
    reach.doubtful = [each for each in doubtful if each.is_alive()]
    report.abandoned += [Entry(each.comm, each.pid, _DOUBT) for each in reach.doubtful]
    return report, code if report.abandoned else DONE


def _remove(files: StateFiles, run: Run) -> None:
    if not run.before_this_boot and (supervisor := recall(run.supervisor)):
        supervisor._wait(_SUPERVISOR_TIME)
    try:
        with files.locked():
            files.remove()
    except OSError as error:
        output.note(f"reaper stop: the run has ended, but its state files stay: {output.cause(error)}")


def _list_survivors(report: Report, reach: Reach, words: list[str], *, forced: bool) -> None:
    import shlex

    for entry in report.abandoned[:_MOST_LISTED]:
        output.note(f"  {entry}")
    survivors = {entry.pid for entry in report.abandoned if entry.pid}
    targets = [words]
    if words[0] == "--pid" and int(words[1]) not in survivors:
        # Nothing leads from that pid to them any more.
        remaining = tops(list(filter(None, map(lookup, survivors))))
        targets = [["--pid", str(top.pid)] for top in remaining[:_MOST_LISTED]]
    if reach.doubtful:
        output.note("If they are the run's, stop them with:")
        targets = [["--pid", str(reach.doubtful[0].pgid)]]
    elif targets and not forced:
        output.note("To kill them, run:")
        targets = [[*target, "--force", "--grace", "0"] for target in targets]
    else:
        return
    program = [sys.executable, "-m", "reaper"] if sys.argv[0].endswith("__main__.py") else [sys.argv[0]]
    for target in targets:
        output.note(f"  {shlex.join([*program, 'stop', *target])}")


def _summarise(report: Report, *, has_files: bool) -> tuple[str, str]:
    """The status for JSON, and a line for people."""
    if report.abandoned:
        kept = ", state files kept" if has_files else ""
        return "still running", f"{count(len(report.abandoned), 'process')} still running{kept}"
    if ended := len(report.graceful) + len(report.forced):
        killed = f", {len(report.forced)} by SIGKILL" if report.forced else ""
        return "stopped", f"stopped {count(ended, 'process')} in {report.elapsed:.1f}s{killed}"
    return "not running", "not running, stale state removed" if has_files else "not running"
