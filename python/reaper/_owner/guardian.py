"""The owner's side of its guardian, the process that finishes its Reapers' work if it dies or is frozen.

There is one guardian for all of a process's Reapers. It is told all that they record, and is replaced
if it dies. src/helper/guardian.rs gives the orders that it obeys.
"""

from __future__ import annotations

import os
from _thread import RLock
from time import sleep

from .._base import helpers
from .._base.deadline import Deadline, is_readable
from .._base.log import warn
from .._base.process import caller, recall, refreshed, resolve
from .._job.programs import GUARDIAN
from .._native import Process, identity_of, send, wait_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    import threading
    from collections.abc import Callable
    from typing import IO, Any

    from .._base.process import Identity

_START_TIME = 10.0
_ANSWER_TIME = 2
_RECENT = 2.0
_PIECE = 60_000
"""Of a record's text, in one packet."""


class Timer:
    """The guardian runs the ladder when it runs out."""

    def __init__(self, seconds: float, root: Identity | None = None) -> None:
        self.deadline = Deadline(seconds)
        self.root = root
        self.expired = False
        """The guardian has said that it ran out, with `root` still running."""

    def order(self, name: str) -> str:
        return f"timer {name} {int(self.deadline.left_exactly * 1000)} " + " ".join(map(str, self.root or ()))


class _Link:
    """One guardian process, and the socket to it."""

    def __init__(self, process: Process, connection: socket.socket) -> None:
        self.process = process
        self.watcher: threading.Thread | None = None
        self.descriptor = connection.fileno()
        self._socket = connection
        self._inode = os.fstat(self.descriptor).st_ino

    @classmethod
    def start(cls, mark: int | None) -> _Link:
        import socket
        import struct
        import subprocess

        command, environment = helpers.python("reaper._finish")
        environment.update({f"REAPER_FINISH_{at}": word for at, word in enumerate(command)})
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            with theirs:
                ours.setblocking(True)
                ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", _ANSWER_TIME, 0))
                launcher = subprocess.Popen(
                    [GUARDIAN, "guard", *map(str, identity_of(caller()))],
                    executable=helpers.HELPER,
                    env={**environment, "REAPER_MARK": str(mark)},
                    cwd="/",
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
            answer = ours.recv(32) if is_readable(ours.fileno(), _START_TIME) else b""
            if parent := resolve(launcher):  # It exits as soon as it has forked.
                wait_for(parent, 1)
            launcher.poll()
            if not answer:
                raise OSError("it did not answer")
            return cls(Process(int(answer)), ours)
        except BaseException:
            ours.close()
            raise

    def _is_intact(self) -> bool:
        """The program may have closed every descriptor, and opened something else under this number."""
        try:
            if os.fstat(self._socket.fileno()).st_ino == self._inode:
                return True
        except OSError:
            pass
        self._socket.detach()
        return False

    def send(self, order: bytes) -> bool:
        import socket

        try:
            return self._is_intact() and bool(self._socket.send(order, socket.MSG_NOSIGNAL))
        except OSError:
            return False

    def receive(self) -> bytes | None:
        """None if there is no news, and an empty text once the guardian can no longer be reached."""
        import socket

        try:
            return self._socket.recv(256, socket.MSG_DONTWAIT) if self._is_intact() else b""
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def kill(self) -> None:
        import signal

        send(self.process, signal.SIGKILL)

    def is_stopped(self) -> bool:
        return refreshed(self.process).state == "T"

    def collect(self) -> None:
        """Waits for its exit. An owner that is a subreaper or PID 1 has adopted it, and so must collect it."""
        if (
            wait_for(self.process, 1)
            and self.process.ppid == os.getpid()
            and recall(identity_of(self.process))
        ):
            try:
                os.waitpid(self.process.pid, os.WNOHANG)
            except ChildProcessError:
                pass

    def close(self) -> None:
        if self._is_intact():
            self._socket.close()


class Guardian:
    """Keeps all that the guardian has been told, so that it can tell a successor."""

    def __init__(self) -> None:
        self.lock = RLock()
        """Also for all of the records. With two locks, a signal handler's shutdown could take them out of order."""
        self._link: _Link | None = None
        self._mark: int | None = None
        self._wards: dict[str, Callable[[Process], None]] = {}
        """For each guarded Reaper, how to tell it of a new guardian."""
        self._records: dict[str, bytearray] = {}
        self._timers: dict[str, Timer] = {}
        self._pipes: dict[int, int] = {}
        self._heard: dict[int, Deadline] = {}
        self._echoes_asked = self._echoes_heard = 0
        self._retry: Deadline | None = None
        """Only while the last start has failed."""

    def is_locked_here(self) -> bool:
        """True in a signal handler that has interrupted this thread's dealings with the guardian or a record."""
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def revive(self) -> bool:
        """Tries again to start one, if that failed or was interrupted. Says whether there is one."""
        with self.lock:
            if self._wards and not self._link and not (self._retry and self._retry.left):
                self._start()
            return self._link is not None

    def enlist(self, ward: str, tell: Callable[[Process], None], mark: int | None) -> None:
        """Starts the guardian, carrying `mark`, if there is none."""
        with self.lock:
            self._wards[ward] = tell
            self._mark = mark
            if self._link:
                tell(self._link.process)
            else:
                self._start()

    def dismiss(self, ward: str) -> None:
        with self.lock:
            self._wards.pop(ward, None)
            if self._wards or not (link := self._link):
                return
            self._link = None
            self._pipes.clear()
            was_told = link.send(b"bye")
        if not (was_told and wait_for(link.process, 1)):  # It may have been stopped.
            link.kill()
        link.collect()
        if not link.watcher:
            link.close()
        elif not self.is_locked_here():
            link.watcher.join(1)

    def add(self, name: str, text: bytes) -> None:
        """Appends to the guardian's copy of a record."""
        with self.lock:
            self._records.setdefault(name, bytearray()).extend(text)
            self._send(*_pieces(name, text))

    def replace(self, name: str, text: bytes) -> None:
        with self.lock:
            self._records[name] = bytearray(text)
            self._send(*_pieces("draft", text), f"move draft {name}".encode())

    def delete(self, name: str) -> None:
        """Forgets a record, and its timer."""
        with self.lock:
            self.has_expired(self._timers.get(name))  # The last chance to learn it.
            self._timers.pop(name, None)
            if self._records.pop(name, None) is not None:
                self._send(f"del {name}".encode())

    def set_timer(self, name: str, timer: Timer) -> None:
        with self.lock:
            self._timers[name] = timer
            self._send(timer.order(name).encode())

    def has_expired(self, timer: Timer | None) -> bool:
        """The news of it may still be on its way: after the owner was frozen, there is a backlog."""
        if timer and not timer.expired and not timer.deadline.left:
            self._catch_up()
        return bool(timer and timer.expired)

    def _catch_up(self) -> None:
        with self.lock:
            self._echoes_asked = echo = self._echoes_asked + 1
            link, deadline = self._link, Deadline(_ANSWER_TIME)
            self._send(b"echo %d" % echo)
            while link and link is self._link and self.listen() and self._echoes_heard < echo:
                if not is_readable(link.descriptor, deadline.left):
                    self._replace(link)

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
            with self.lock:
                if self._pipes.pop(inode, None) is not None:
                    self._send(f"drop {inode}".encode())

        raw.close = close
        with self.lock:
            self._pipes[inode] = raw.fileno()
            self._send(f"hold {raw.fileno()} {inode}".encode())

    def has_heard(self, signal: int) -> bool:
        """Whether the owner's whole job has just been sent this signal, as by systemd. Asking forgets it."""
        with self.lock:
            self.listen()
            return bool(self._heard.pop(signal, Deadline(0)).left)

    def listen(self) -> bool:
        """Takes in the guardian's news, and says whether it can still be reached."""
        with self.lock:
            news: bytes | None = b""
            while self._link and (news := self._link.receive()):
                kind, _, subject = news.decode().partition(" ")
                if kind == "heard":
                    self._heard[int(subject)] = Deadline(_RECENT)
                elif kind == "echo":
                    self._echoes_heard = int(subject)
                elif subject in self._timers:
                    self._timers[subject].expired = True
            return news is None

    def _send(self, *orders: bytes) -> None:
        """A guardian that has missed an order cannot be trusted, and makes way for one that is told everything."""
        if (link := self._link) and not all(map(link.send, orders)):
            self._replace(link)

    def _replace(self, link: _Link) -> None:
        with self.lock:
            if self._link is link:  # Or it has been dismissed meanwhile.
                self._link = None
                link.kill()
                link.collect()
                self._start()

    def _start(self) -> None:
        import threading

        took = Deadline(0)
        try:
            link = _Link.start(self._mark)
        except OSError as error:
            if not self._retry:
                warn(
                    f"cannot start a guardian ({error}): if this process is killed, its jobs run on until a sweep"
                )
            self._retry = Deadline(20 * took.elapsed)  # Trying takes no more than a twentieth of the time.
            return
        self._retry = None
        for tell in list(self._wards.values()):
            tell(link.process)
        orders = [piece for name, text in list(self._records.items()) for piece in _pieces(name, bytes(text))]
        orders += [
            timer.order(name).encode() for name, timer in list(self._timers.items()) if not timer.expired
        ]
        orders += [f"hold {descriptor} {inode}".encode() for inode, descriptor in list(self._pipes.items())]
        if not all(map(link.send, orders)):
            link.kill()  # Its watcher tries again.
        self._link = link
        try:
            watcher = threading.Thread(target=self._watch, args=(link,), name="reaper-watch", daemon=True)
            watcher.start()
            link.watcher = watcher
        except RuntimeError:
            warn("cannot start a thread: if the guardian dies, it will not be replaced")

    def _watch(self, link: _Link) -> None:
        """Sleeps until the guardian has news or exits, and replaces one that has died or been stopped."""
        while self._link is link and self.listen():
            if not is_readable(link.descriptor, 1) and link.is_stopped():
                break
        if self._link is link:
            sleep(0.05)  # Whatever killed it may be on its way to the owner, or may do it again.
            self._replace(link)
        link.close()

    def forget_after_fork(self) -> None:
        if self._link:
            self._link.close()
        vars(self).update(vars(Guardian()))


def _pieces(name: str, text: bytes) -> list[bytes]:
    return [b"add %b %b" % (name.encode(), text[at : at + _PIECE]) for at in range(0, len(text), _PIECE)]


guardian = Guardian()
os.register_at_fork(after_in_child=guardian.forget_after_fork)
