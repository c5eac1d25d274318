"""Job control for a command in a process group of its own.

With its own group, a signal to `run`'s group reaches the command once, through `run`. In exchange `run`
must lend it the terminal, and stop when it stops, so that the shell sees one job.
"""

from __future__ import annotations

import os
import signal
import termios
import time
from contextlib import suppress

_WANTS_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)


class Terminal:
    """The controlling terminal of `run`, if it has one."""

    def __init__(self) -> None:
        self._descriptor = -1
        with suppress(OSError):
            self._descriptor = os.open("/dev/tty", os.O_RDWR)
        # In a pipeline or a script the terminal is shared, so the command gets it only if it asks.
        self._lend = os.getpgrp() == os.getpid() and os.isatty(0) and os.isatty(1)
        self._group = os.getpgrp()
        self._modes = termios.tcgetattr(self._descriptor) if self._foreground() == self._group else None

    def _foreground(self) -> int | None:
        with suppress(OSError):
            return os.tcgetpgrp(self._descriptor)
        return None

    def _hand_over(self, giver: int, taker: int) -> bool:
        if self._foreground() != giver:
            return False
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with suppress(OSError):
            os.tcsetpgrp(self._descriptor, taker)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        return True

    def enter_own_group(self) -> None:
        """Runs in the child, before the command."""
        os.setpgid(0, 0)
        if self._lend:
            self._hand_over(self._group, os.getpid())

    def take_back(self, command: int) -> bool:
        return self._hand_over(command, self._group)

    def restore_modes(self) -> None:
        """A shell does this for a job that died of a signal, but it sees only `run`, which exits."""
        if self._modes and self._lend and self._foreground() == self._group:
            with suppress(termios.error):
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._modes)

    def reclaim(self) -> None:
        """After a command that could not be started."""
        holder = self._foreground()
        if self._lend and holder and not os.path.exists(f"/proc/{holder}"):
            self.take_back(holder)

    def resume(self, command: int) -> None:
        if self._lend:
            self._hand_over(self._group, command)
        with suppress(OSError):
            os.killpg(command, signal.SIGCONT)

    def follow_stop(self, command: int, stop_signal: int) -> None:
        """The command has stopped. Returns once this process has been continued."""
        if stop_signal in _WANTS_TERMINAL:
            self._lend = True
            if self._foreground() in (self._group, command):
                self.resume(command)
                return
        elif stop_signal == signal.SIGSTOP and self._foreground() != command:
            return  # Not the terminal's doing.
        own_signal = stop_signal if stop_signal in _WANTS_TERMINAL else signal.SIGTSTP
        handler = signal.signal(own_signal, signal.SIG_DFL)
        began = time.monotonic()
        if self.take_back(command):
            os.killpg(0, own_signal)  # What Ctrl-Z would have done, had the terminal not been lent.
        else:
            os.kill(os.getpid(), own_signal)
        signal.signal(own_signal, handler)
        # With no shell above, the kernel ignores the stop, and this keeps the two from spinning.
        time.sleep(max(0.0, began + 0.05 - time.monotonic()))
        self.resume(command)
