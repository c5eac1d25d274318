"""The owner's side of its guardian: one process for all of its Reapers. See src/helper/guardian.rs."""

from __future__ import annotations

import os
from _thread import RLock
from time import monotonic, sleep

from .._base import helpers as _child
from .._base.deadline import is_readable
from .._base.log import warn
from .._base.process import caller, recall, resolve
from .._job.programs import GUARDIAN
from .._native import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    import threading
    from collections.abc import Callable
    from typing import IO, Any

_START_TIME = 10.0


class _Link:
    """One guardian process, and the socket to it."""

    def __init__(self, mark: int | None, folder: str) -> None:
        import fcntl
        import socket
        import struct
        import subprocess

        command, environment = _child.python("reaper._finish")
        environment.update({f"REAPER_FINISH_{at}": word for at, word in enumerate(command)})
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        records = _child.above_stdio(os.open(folder, os.O_RDONLY))
        try:
            ours.setblocking(True)
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 1, 0))
            try:  # The guardian keeps this lock, and systemd-tmpfiles does not age what is locked.
                fcntl.flock(records, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                pass
            launcher = subprocess.Popen(
                [GUARDIAN, "guard", *map(str, caller()._identity)],
                executable=_child.HELPER,
                env={**environment, "REAPER_MARK": str(mark)},
                cwd="/",
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[records],
            )
            theirs.close()
            answer = ours.recv(32) if is_readable(ours.fileno(), _START_TIME) else b""
            if parent := resolve(launcher):  # It exits as soon as it has forked.
                parent._wait(1)
            launcher.poll()
            if not answer:
                raise OSError("it did not answer")
            self.process = Process(int(answer))
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
            os.close(records)
        self.socket: socket.socket = ours
        self.watcher: threading.Thread | None = None

    def collect(self) -> None:
        """Waits for its exit. An owner that is a subreaper or PID 1 has adopted it, and so must collect it."""
        if self.process._wait(1) and self.process.ppid == os.getpid() and recall(self.process._identity):
            try:
                os.waitpid(self.process.pid, os.WNOHANG)
            except ChildProcessError:
                pass


class Guardian:
    def __init__(self) -> None:
        self._lock = RLock()
        self._link: _Link | None = None
        self._wards: dict[str, Callable[[Process], None]] = {}
        """For each guarded Reaper, how to tell it of a new guardian."""
        self._idle_at: dict[str, float] = {}
        self._pipes: dict[int, int] = {}
        self._setting: tuple[int | None, str] = (None, "/")

    def enlist(self, ward: str, tell: Callable[[Process], None], mark: int | None, folder: str) -> None:
        """Starts the guardian, carrying `mark`, if there is none."""
        with self._lock:
            self._wards[ward] = tell
            self._setting = (mark, folder)
            if self._link:
                tell(self._link.process)
            else:
                self._start()

    def dismiss(self, ward: str) -> None:
        with self._lock:
            self._wards.pop(ward, None)
            if self._idle_at.pop(ward, None):
                self._send(f"wake {ward}")
            if self._wards or not (link := self._link):
                return
            self._send("bye")
            self._link = None
            self._pipes.clear()
        link.collect()
        if link.watcher:
            link.watcher.join(1)
        else:
            link.socket.close()

    def finish_if_idle(self, ward: str, seconds: float) -> None:
        with self._lock:
            self._idle_at[ward] = monotonic() + seconds
            self._send_deadline(ward)

    def hold(self, stream: IO[Any]) -> None:
        """Keeps a job's output pipe open after the owner's death, unless the owner has closed it."""
        buffered = getattr(stream, "buffer", stream)
        raw: Any = getattr(buffered, "raw", buffered)
        if raw.closed or "close" in vars(raw):
            return
        inode = os.fstat(raw.fileno()).st_ino

        def close() -> None:
            del raw.close
            raw.close()
            self._drop(inode)

        raw.close = close
        with self._lock:
            self._pipes[inode] = raw.fileno()
            self._send(f"hold {raw.fileno()} {inode}")

    def _drop(self, inode: int) -> None:
        with self._lock:
            if self._pipes.pop(inode, None) is not None:
                self._send(f"drop {inode}")

    def _send_deadline(self, ward: str) -> None:
        self._send(f"idle {ward} {int(min(max(self._idle_at[ward] - monotonic(), 0), 1e9) * 1000)}")

    def _send(self, order: str) -> None:
        import socket

        try:
            if self._link:
                self._link.socket.send(order.encode(), socket.MSG_NOSIGNAL)
        except OSError:
            pass  # It has died. Its successor is told everything.

    def _start(self) -> None:
        import threading

        try:
            self._link = link = _Link(*self._setting)
        except OSError as error:
            warn(
                f"cannot start a guardian ({error}): if this process is killed, its jobs run on until a sweep"
            )
            return
        for tell in list(self._wards.values()):
            tell(link.process)
        for ward in list(self._idle_at):
            self._send_deadline(ward)
        for inode, descriptor in list(self._pipes.items()):
            self._send(f"hold {descriptor} {inode}")
        try:
            watcher = threading.Thread(target=self._watch, args=(link,), name="reaper-watch", daemon=True)
            watcher.start()
            link.watcher = watcher
        except RuntimeError:
            warn("cannot start a thread: if the guardian dies, it will not be replaced")

    def _watch(self, link: _Link) -> None:
        """Sleeps until the guardian exits, and replaces one that was not dismissed."""
        try:
            link.socket.recv(1)
        except OSError:
            pass
        if self._link is link:
            link.collect()
            sleep(0.05)  # Whatever killed it may be on its way to the owner, or may do it again.
            with self._lock:
                if self._link is link:
                    self._link = None
                    self._start()
        link.socket.close()

    def forget_after_fork(self) -> None:
        if self._link:
            self._link.socket.close()
        vars(self).update(vars(Guardian()))


guardian = Guardian()
os.register_at_fork(after_in_child=guardian.forget_after_fork)
