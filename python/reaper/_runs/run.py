"""Runs a command under a `Supervisor`, with its state files, its log and its time limit."""

from __future__ import annotations

import os
from contextlib import nullcontext, suppress

from .._base.deadline import Deadline, call_with_deadline, is_readable
from .._base.process import is_running
from .._base.report import Report
from .run_record import run_text
from .state import StateFiles
from .supervisor import Supervisor
from .target import Target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_START_TIME, _OPEN_TIME = 60.0, 10.0
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT


class CannotStart(Exception):
    """The command could not be executed."""

    def __init__(self, error: OSError) -> None:
        self.error = error


class Ran:
    """How a `run` ended."""

    def __init__(self, status: int | None, report: Report, *, timed_out: bool) -> None:
        self.status = status
        """The command's `returncode`, unless it has survived."""
        self.report = report
        self.timed_out = timed_out


def run(
    command: list[str],
    supervisor: Supervisor,
    files: StateFiles | None,
    log: str | None,
    timeout: float | None,
    announce: Callable[[int], None] | None,
) -> Ran:
    """With `announce` it goes on in the background, and calls that with the command's pid before it lets go."""
    if files:
        files.make_folder()
    _open_standard_streams()
    output = (
        call_with_deadline(_OPEN_TIME, f"opening {log}", lambda: os.open(log, _APPEND, 0o666))
        if log
        else None
    )
    launcher = _detach() if announce else None
    supervisor.open()
    try:
        pid = _start(command, supervisor, files, output, detached=bool(announce))
        if announce and launcher and output:
            announce(pid)
            _let_launcher_go(launcher, output)
        deadline = Deadline(timeout or float("inf"))
        supervisor.watch(pid, deadline)
        timed_out = supervisor.status is None and not deadline.left
        if supervisor.status is not None:
            _record_exit(files, supervisor.status)
            supervisor.wait_for_leftovers(pid, deadline)
    finally:
        report = supervisor.finish()
        _record_exit(files, supervisor.status)
        if files and report.ok:
            with suppress(OSError), files.locked():
                files.remove()
        supervisor.close(report)
    return Ran(supervisor.status, report, timed_out=timed_out)


def _start(
    command: list[str],
    supervisor: Supervisor,
    files: StateFiles | None,
    output: int | None,
    *,
    detached: bool,
) -> int:
    with files.locked() if files else nullcontext():
        if files:
            _claim(files)
            supervisor.remove_if_killed(files.env_path)
        try:
            pid = supervisor.start(command, output, detached=detached)
        except OSError as error:
            raise CannotStart(error) from None
        if files:
            files.record(
                pid,
                run_text(pid, supervisor.root, supervisor.mark or 0, holds_orphans=supervisor.holds_orphans),
            )
            supervisor.remove_if_killed(files.env_path)
            supervisor.remove_if_killed(files.pid_path)
    return pid


def _record_exit(files: StateFiles | None, status: int | None) -> None:
    with suppress(OSError):
        if files and status is not None:
            files.record_exit(status)


def _claim(files: StateFiles) -> None:
    taken = f"a run of this name is still going (see {files.pid_path}): stop it, or choose another name"
    earlier = StateFiles(files.pid_path, by_name=True)
    if run := earlier.read(claims_too=True):
        if earlier.env_is_users:
            raise ValueError(
                f"{files.env_path} is not reaper's to replace: choose another --name or --state-dir"
            )
        target = Target.of_run(run)
        starting = not run.pids and not run.before_this_boot and is_running(run.supervisor)
        if starting or target.doubtful or target.job().living():
            raise ValueError(taken)
        if run.may_be_foreign:
            raise ValueError(
                f"{earlier.pid_path} names no host, so its run may be on another node: if not, delete it"
            )
        earlier.remove()
    try:
        files.claim()
    except FileExistsError:
        raise ValueError(taken) from None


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
        os._exit(0 if os.read(reader, 16) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) & 0xFF)
    os.setsid()
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    os.close(reader)
    return writer


def _let_launcher_go(launcher: int, log: int) -> None:
    for stream in (1, 2):
        os.dup2(log, stream)
    os.write(launcher, b"started")
    os.close(launcher)
