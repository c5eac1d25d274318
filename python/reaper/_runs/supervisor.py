"""Watches over `run`'s command: forwards signals, collects orphans, and ends what it leaves."""

from __future__ import annotations

import errno
import os
import signal
from contextlib import suppress

from .._base.deadline import Deadline, is_readable
from .._base.report import Report
from .._job.job import Members
from .._job.programs import SUPERVISOR
from .._owner.reaper import Reaper
from .._owner.registry import gather
from .terminal import Terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import Popen
    from typing import Any

_TO_GROUP = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
"""A terminal would have sent these to the whole group."""
_TO_COMMAND = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2)
_LAST_WORDS = 0.1
"""How long a `tee` that has just lost its writer gets to finish by itself."""
_RECENT = 2.0
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def _original_environment() -> dict[bytes, bytes]:
    """Python has added to `os.environ`, if it started in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, equals, value in entries if name and equals}


class Supervisor(Reaper):
    _supervisor = True

    def __init__(self, grace: float) -> None:
        super().__init__(grace=grace)
        with suppress(OSError), open("/proc/self/comm", "w") as comm:
            comm.write(SUPERVISOR)
        self._popen: Popen[Any] | None = None
        self._terminal = Terminal()
        self._group_got: dict[int, Deadline] = {}
        """The signals that the command's whole group has had, or may have, and for how long that counts."""
        self._signals, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (*_TO_GROUP, *_TO_COMMAND, signal.SIGTERM, signal.SIGCONT, signal.SIGCHLD):
            # What nohup has made ignored stays so, and the command inherits that.
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGCHLD:
                signal.signal(number, lambda number, frame: None)

    def start(self, command: list[str], log: int | None) -> Popen[Any]:
        options: dict[str, object] = {"stdout": log, "stderr": log, "close_fds": False}
        options.update(env=_original_environment(), preexec_fn=self._terminal.enter_own_group)
        try:
            self._popen = self.spawn(command, **options)
        except OSError as error:
            self._terminal.reclaim()
            if error.errno != errno.ENOEXEC:
                raise
            # A shell runs a script that has no #! line.
            self._popen = self.spawn(["/bin/sh", "-c", 'exec "$0" "$@"', *command], **options)
        (self.work,) = self._register.all()
        return self._popen

    def watch(self, pid: int, timeout: float | None) -> bool:
        """Returns when the command has exited or is to be ended, and says whether its time ran out."""
        deadline = Deadline(timeout or float("inf"))
        while not self._collect(pid):
            if not deadline.left:
                return True
            # The command is not collected before the end, so its pid and its group stay its own.
            for number in os.read(self._signals, 256) if is_readable(self._signals, deadline.left) else b"":
                if number == signal.SIGTERM:
                    return False
                with suppress(OSError):
                    if number == signal.SIGCONT:
                        self._terminal.resume(pid)
                    elif number in _TO_GROUP:
                        self._group_got[number] = Deadline(_RECENT)
                        os.killpg(pid, number)
                    elif number in _TO_COMMAND:
                        os.kill(pid, number)
        self._terminal.take_back(pid)
        self._let_leftovers_finish(pid, min(self._policy.grace, deadline.left))
        return False

    def _let_leftovers_finish(self, pid: int, seconds: float) -> None:
        """A signal that ended a wrapper has probably reached its trainer too, which may now be saving."""
        members = gather(Members(look_only=True), [self.work])
        members.refresh()
        members.tree.wait(False, _LAST_WORDS)
        numbers = [number for number, recent in self._group_got.items() if number in _ENDING and recent.left]
        group = [each for each in members.tree.living() if each.pgid == pid]
        saving = [each for each in group if any(map(each._handles, numbers))]
        # Any further signal, such as a second Ctrl-C, ends this wait.
        Deadline(seconds).wait_until(lambda: not any(each.is_alive() for each in saving) or self._is_urged())

    def _is_urged(self) -> bool:
        return is_readable(self._signals) and bool(set(os.read(self._signals, 256)).intersection(_ENDING))

    def _collect(self, pid: int) -> bool:
        """Collects the orphans that a container's PID 1 is given, and says whether the command has exited."""
        while event := os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
            stopped = event.si_code in (os.CLD_STOPPED, os.CLD_TRAPPED)
            if event.si_pid == pid and not stopped:
                number = event.si_status - (128 if event.si_code == os.CLD_EXITED else 0)
                self._group_got[number] = Deadline(_RECENT)
                return True
            os.waitid(os.P_PID, event.si_pid, os.WNOHANG | (os.WSTOPPED if stopped else os.WEXITED))
            if event.si_pid == pid:
                self._terminal.follow_stop(event.si_pid, event.si_status)
        return False

    def finish(self) -> Report:
        """Runs the ladder. A SIGINT skips the grace, and a Ctrl-Z is undone, since the grace runs on."""
        with suppress(KeyboardInterrupt):
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGCHLD, lambda number, frame: self._undo_stop())
            self.shutdown()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if self._popen:
            self._terminal.take_back(self._popen.pid)
            if (self._popen.poll() or 0) < 0:
                self._terminal.restore_modes()
        return self.shutdown()

    def _undo_stop(self) -> None:
        with suppress(OSError):
            event = self._popen and os.waitid(os.P_PID, self._popen.pid, os.WSTOPPED | os.WNOHANG)
            if event and event.si_status == signal.SIGTSTP:
                self._terminal.resume(event.si_pid)
