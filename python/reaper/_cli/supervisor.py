"""Watches over `run`'s command: forwards signals, collects orphans, and ends what it leaves."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from .._deadline import Deadline, is_readable
from .._members import Members
from .._reaper import Reaper
from .._register import gather
from .._report import Report
from .terminal import Terminal

_TO_GROUP = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
"""A terminal would have sent these to the whole group."""
_TO_COMMAND = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2)
_LAST_WORDS = 0.1
"""How long a `tee` that has just lost its writer gets to finish by itself."""


class Supervisor(Reaper):
    _supervisor = True

    def __init__(self, grace: float) -> None:
        super().__init__(grace=grace)
        self._terminal = Terminal()
        self._signals, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (*_TO_GROUP, *_TO_COMMAND, signal.SIGTERM, signal.SIGCONT, signal.SIGCHLD):
            # What nohup has made ignored stays so, and the command inherits that.
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGCHLD:
                signal.signal(number, lambda number, frame: None)

    def start(self, command: list[str], log: int | None) -> None:
        try:
            self.popen = self.spawn(
                command, stdout=log, stderr=log, close_fds=False, preexec_fn=self._terminal.enter_own_group
            )
        except OSError:
            self._terminal.reclaim()
            raise
        (self.work,) = self._register.all()

    def watch(self, timeout: float | None) -> bool:
        """Returns when the command has exited or is to be ended, and says whether its time ran out."""
        deadline, pid = Deadline(timeout or float("inf")), self.popen.pid
        while not self._collect():
            if not deadline.left:
                return True
            # The command is not collected before the end, so its pid and its group stay its own.
            for number in os.read(self._signals, 256) if is_readable(self._signals, deadline.left) else b"":
                if number == signal.SIGTERM:
                    return False
                with suppress(OSError):
                    if number == signal.SIGCONT:
                        self._terminal.resume(pid)
                    elif number != signal.SIGCHLD:
                        (os.killpg if number in _TO_GROUP else os.kill)(pid, number)
        self._terminal.take_back(pid)
        leftovers = gather(Members(look_only=True), [self.work])
        leftovers.refresh()
        leftovers.tree.wait(False, _LAST_WORDS)
        return False

    def _collect(self) -> bool:
        """Collects the orphans that a container's PID 1 is given, and says whether the command has exited."""
        while event := os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
            stopped = event.si_code in (os.CLD_STOPPED, os.CLD_TRAPPED)
            if event.si_pid == self.popen.pid and not stopped:
                return True
            os.waitid(os.P_PID, event.si_pid, os.WNOHANG | (os.WSTOPPED if stopped else os.WEXITED))
            if event.si_pid == self.popen.pid:
                self._terminal.follow_stop(event.si_pid, event.si_status)
        return False

    def finish(self) -> Report | None:
        """Runs the ladder. Ctrl-C skips the grace."""
        with suppress(KeyboardInterrupt):
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            self.shutdown()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if hasattr(self, "popen"):
            self._terminal.take_back(self.popen.pid)
        return self.report
