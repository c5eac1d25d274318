"""A real terminal for a command."""

import fcntl
import os
import re
import select
import struct
import termios

from stage import until


class Terminal:
    def __init__(self, stage, command, columns=80, **options):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        self.process = stage.start(["setsid", "--ctty", *command], **streams, **options)
        os.close(slave)
        self._unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._master)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def _read(self):
        """Says whether the terminal has been closed."""
        try:
            while select.select([self._master], [], [], 0)[0]:
                self._unread += os.read(self._master, 1 << 16)
        except OSError:
            return True
        return False

    def expect(self, pattern):
        found = until(lambda: (self._read(), re.search(pattern.encode(), self._unread))[1])
        self._unread = self._unread[found.end() :]

    def everything(self):
        until(self._read)
        return self._unread.decode()
