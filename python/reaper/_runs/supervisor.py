"""Watches over `run`'s command: forwards signals, collects orphans, and ends what the command leaves.

It has a Reaper's parts, a mark and a guardian, and is a subreaper besides.
"""

from __future__ import annotations

import errno
import os
import signal
from contextlib import suppress

from .. import _native
from .._base.deadline import Deadline, is_readable
from .._base.paths import checked_path
from .._base.process import caller, resolve
from .._base.report import Report
from .._job.job import Job
from .._job.ladder import SLICE, Companion, Ladder
from .._job.programs import SUPERVISOR
from .._job.sparing import Protection
from .._native import Order, Process, Sender
from .._owner.guardian import guardian
from .._owner.issuer import MarkIssuer, relabel
from .._owner.spawn import spawn_marked
from .target import unmarked_orphans
from .terminal import Terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen
    from typing import Any

    from .._job.policy import Policy

_TO_GROUP = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
"""A terminal would have sent these to the whole group."""
_TO_COMMAND = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2)
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_LAST_WORDS = 0.1
"""How long a `tee` that has just lost its writer gets to finish by itself."""
_WITNESS_TIME = 0.1
"""How long the guardian gets to say that it has had the same signal, and so has the command."""
_MARKING_TIME = 1.0
_RECENT = 2.0
_MOST_LADDERS = 3


def _original_environment() -> dict[bytes, bytes]:
    """Python has added to `os.environ`, if it started in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, equals, value in entries if name and equals}


class Supervisor(Companion):
    """Call `open`, `start`, `watch` and `finish`. With `patient`, whoever sends TERM is left to send the KILL."""

    def __init__(self, policy: Policy, *, patient: bool) -> None:
        self.mark: int | None = None
        self.root: Process | None = None
        self.status: int | None = None
        """The command's `returncode`, once it has exited."""
        self.holds_orphans = False
        self._policy = policy
        self._patient = patient
        self._popen: Popen[Any] | None = None
        self._signals = -1
        self._group_got: dict[int, Deadline] = {}
        """The signals that the command's whole group has had, or may have, and for how long that counts."""
        self._order = Order.SAVERS_FIRST
        self._tree_at_term: list[Process] | None = None
        """None until somebody sends TERM."""
        self._time_limit = Deadline(float("inf"))

    def open(self) -> None:
        """Called in the process that is to stay, since `--detach` forks."""
        self._issuer = MarkIssuer(self._policy, guard=True)
        self._terminal = Terminal()
        with suppress(OSError), open("/proc/self/comm", "w") as comm:
            comm.write(SUPERVISOR)
        # Children that came with an `exec` are not the command's, and nor would their orphans be.
        self.holds_orphans = (
            not any(map(Process.is_alive, _native.children_of(caller()))) and _native.become_subreaper()
        )
        self._signals, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (*_TO_GROUP, *_TO_COMMAND, signal.SIGTERM, signal.SIGCONT, signal.SIGCHLD):
            # What nohup has made ignored stays so, and the command inherits that.
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGCHLD:
                signal.signal(number, lambda number, frame: None)
        self._issuer.open(Protection())

    def remove_if_killed(self, path: str) -> None:
        """Has the guardian remove a state file, which would otherwise block the run's name on other hosts."""
        self._issuer.add_path(*checked_path(path))

    def start(self, command: list[str], log: int | None, *, detached: bool) -> int:
        """Returns the command's pid."""
        self.mark = mark = self._issuer.issue(_native.mark_of(caller()), os.environ)
        options: dict[str, object] = {
            "stdout": log,
            "stderr": log,
            "close_fds": False,
            "env": _original_environment(),
        }
        options["preexec_fn"] = os.setsid if detached else self._terminal.enter_own_group
        try:
            self._popen = spawn_marked(command, mark, dict(options))
        except OSError as error:
            self._terminal.reclaim()
            if error.errno != errno.ENOEXEC:
                raise
            # A shell runs a script that has no #! line.
            self._popen = spawn_marked(["/bin/sh", "-c", 'exec "$0" "$@"', *command], mark, options)
        self.root = resolve(self._popen)
        if self.root:
            self._issuer.set_root(mark, self.root)
            if _native.mark_of(self.root) is None and self.root.is_alive():
                self._issuer.note_refusal()
        return self._popen.pid

    def roots(self) -> list[Process]:
        orphans = unmarked_orphans(caller()) if self.holds_orphans else []
        return [*filter(None, [self.root]), *(each for each in orphans if each != self.root)]

    def watch(self, pid: int, deadline: Deadline) -> None:
        """Returns when the command has exited, its time has run out, or TERM has come."""
        self._time_limit = deadline
        while not self._collect(pid) and deadline.left and self._tree_at_term is None:
            # The command is not collected before the end, so its pid and its group stay its own.
            for number in self._receive(min(deadline.left, _MARKING_TIME)):
                self._forward(pid, number)
            if orphans := self.roots()[1:]:  # Marked again, they are also the guardian's to find.
                relabel(Job.of_processes(orphans), None, self.mark)

    def wait_for_leftovers(self, pid: int, deadline: Deadline) -> None:
        """After the command's exit. What it has left may be saving, having had a signal that the command had."""
        self._terminal.take_back(pid)
        job = Job.of_tracked([self])
        job.wait(_LAST_WORDS)
        inherited = _native.stop_tag_of(caller())
        if self.root and _native.stop_tag_of(self.root) not in (None, inherited):
            # `stop` has ended the command, and has sent no SIGKILL. So the exit kills nobody either.
            while not job.wait(SLICE) and deadline.left and not self._is_urged():
                self._collect_orphans()
            return
        numbers = [number for number, recent in self._group_got.items() if number in _ENDING and recent.left]
        group = [each for each in job.living() if each.pgid == pid] if numbers else []
        saving = [each for each in group if any(_native.handles(each, number) for number in numbers)]
        # Any further signal, such as a second Ctrl-C, ends this wait.
        patience = Deadline(min(self._policy.grace, deadline.left))
        patience.wait_until(lambda: self._is_urged() or not any(each.is_alive() for each in saving))

    def _receive(self, seconds: float) -> bytes:
        numbers = os.read(self._signals, 256) if is_readable(self._signals, seconds) else b""
        if signal.SIGTERM in numbers and self._tree_at_term is None:
            tree = Job.of_tracked([self]).living()
            self._tree_at_term = [each for each in tree if not _native.ignores(each, signal.SIGTERM)]
            self._order = Order.ALREADY_SENT if self._reached_everybody(signal.SIGTERM) else self._order
        return numbers

    def _is_urged(self) -> bool:
        return bool(set(self._receive(0)).intersection(_ENDING)) or self._tree_at_term is not None

    def _reached_everybody(self, number: int) -> bool:
        """systemd signals all of a unit, and so does Slurm with some trackers. Then nothing is left to pass on."""
        return Deadline(_WITNESS_TIME).wait_until(lambda: guardian.has_heard(number))

    def _forward(self, pid: int, number: int) -> None:
        if number in _TO_GROUP:
            self._group_got[number] = Deadline(_RECENT)
        if number in (*_ENDING, *_TO_COMMAND) and (
            number == signal.SIGTERM or self._reached_everybody(number)
        ):
            return
        with suppress(OSError):
            if number == signal.SIGCONT:
                self._terminal.resume(pid)
            elif number in _TO_COMMAND:
                os.kill(pid, number)
            elif number in (signal.SIGHUP, signal.SIGQUIT):
                _signal_group_past_srun(pid, number)
            elif number in _TO_GROUP:
                os.killpg(pid, number)

    def _collect(self, pid: int) -> bool:
        """Collects the orphans that have been adopted, and says whether the command has exited."""
        while event := os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
            stopped = event.si_code in (os.CLD_STOPPED, os.CLD_TRAPPED)
            if event.si_pid == pid and not stopped:
                exited = event.si_code == os.CLD_EXITED
                self.status = event.si_status if exited else -event.si_status
                self._group_got[event.si_status - 128 if exited else event.si_status] = Deadline(_RECENT)
                return True
            os.waitid(os.P_PID, event.si_pid, os.WNOHANG | (os.WSTOPPED if stopped else os.WEXITED))
            if event.si_pid == pid:
                self._terminal.follow_stop(event.si_pid, event.si_status)
        return False

    def stops_the_clock(self) -> bool:
        """While the command lives; and if it died of the TERM, as a wrapper does, while what it had started does."""
        if not (self._patient and self._tree_at_term is not None and self.root and self._time_limit.left):
            return False
        if self.root.is_alive():
            return True
        now = _native.status_of(Process(self.root.pid)) or 0
        died_of_it = os.waitstatus_to_exitcode(now) in (-signal.SIGTERM, 128 + signal.SIGTERM)
        self._tree_at_term = [each for each in self._tree_at_term if died_of_it and each.is_alive()]
        return bool(self._tree_at_term)

    def signalled(self, job: Job, time_left: float) -> None:
        self._collect_orphans()

    def _collect_orphans(self) -> None:
        """Whoever waits for one by its pid would wait for ever. A wait for all would only find the command."""
        for child in _native.children_of(caller()):
            if child != self.root and child.state == "Z":
                with suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)

    def finish(self) -> Report:
        """Runs the ladder. A SIGINT skips the grace, and a Ctrl-Z is undone, since the grace runs on."""
        signal.signal(signal.SIGCHLD, lambda number, frame: self._undo_stop())
        report = self._run_ladder()
        for _ in range(
            _MOST_LADDERS - 1
        ):  # An orphan that has lost its tag too shows only once it is adopted.
            if report.ok and self.roots()[1:]:
                more = self._run_ladder()
                report.forced += more.forced
                report.abandoned += more.abandoned
        if self._popen:
            self._terminal.take_back(self._popen.pid)
            self.status = self._popen.poll()
            if (self.status or 0) < 0:
                self._terminal.restore_modes()
        return report

    def close(self, report: Report) -> None:
        self._issuer.close(finished=report.ok)

    def _run_ladder(self) -> Report:
        ladder = Ladder(
            Job.of_tracked([self]), self._policy, self, sender=Sender.SUPERVISOR, order=self._order
        )
        handler = signal.getsignal(signal.SIGINT)
        with suppress(KeyboardInterrupt):
            try:
                if handler != signal.SIG_IGN:
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                ladder.run()
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        return ladder.report or ladder.run()

    def _undo_stop(self) -> None:
        with suppress(OSError):
            event = self._popen and os.waitid(os.P_PID, self._popen.pid, os.WSTOPPED | os.WNOHANG)
            if event and event.si_status == signal.SIGTSTP:
                self._terminal.resume(event.si_pid)


def _signal_group_past_srun(pgid: int, number: int) -> None:
    """srun would turn HUP or QUIT into SIGKILL for its tasks, so its step gets the signal instead."""
    group = _native.in_group(pgid)
    sruns = [each for each in group if each.comm == "srun"]
    if not sruns:
        os.killpg(pgid, number)
        return
    from .._job.srun import Steps

    Steps(number).signal([each for each in sruns if each.ppid not in {srun.pid for srun in sruns}])
    for process in group:
        if process not in sruns:
            _native.send(process, number)
