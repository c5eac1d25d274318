"""The things that a Reaper tracks, behind one interface. The pools are in `pools`."""

from __future__ import annotations

import sys
from _thread import get_ident

from .._base.process import is_a, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import IO, Any

    from .._base.deadline import Call
    from .._native import Process
    from .guardian import Timer
    from .issuer import MarkIssuer


class Tracked:
    """A process, pool, future or thread, with its name and callbacks. Each kind overrides what applies to it."""

    halts = False
    """Whether `halt` does anything."""
    root: Process | None = None
    timer: Timer | None = None

    def __init__(self, target: Any) -> None:
        self.target = target
        self.name: str | None = None
        self.cancel: Callable[[], object] | None = None
        self.force: Callable[[], object] | None = None
        self.mark: int | None = None
        self.key: object = None
        """Where its Reaper has it listed."""

    def __str__(self) -> str:
        return self.name or self._default_name()

    def _default_name(self) -> str:
        return f"{type(self.target).__name__} at {id(self.target):#x}"

    def roots(self) -> list[Process]:
        return []

    def take_marks(self, issuer: Callable[[], MarkIssuer]) -> None:
        """Marks its processes, present and future."""

    def output_pipes(self) -> list[IO[Any]]:
        """The owner's ends of them."""
        return []

    def running(self) -> bool:
        """Whether something of it runs inside this process."""
        return False

    def active(self) -> bool:
        """Whether there is anything for its callbacks to stop."""
        return self.running() or any(root.is_alive() for root in self.roots())

    def spent(self) -> bool:
        """Whether it is over and can start nothing more. What carries its mark may still run."""
        return not self.active()

    def halt(self) -> None:
        """Keeps queued work from starting and workers from being replaced."""

    def tidy(self) -> Call | None:
        """Called once its processes have gone."""
        return None

    def cause(self) -> str:
        return "still running"


class TrackedProcess(Tracked):
    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self.root = resolve(target)

    def _default_name(self) -> str:
        return f"process {getattr(self.target, 'pid', self.target)}"

    def roots(self) -> list[Process]:
        return [self.root] if self.root else []

    def take_marks(self, issuer: Callable[[], MarkIssuer]) -> None:
        if self.root:
            self.mark = issuer().adopt([self.root])
            issuer().set_root(self.mark, self.root)

    def output_pipes(self) -> list[IO[Any]]:
        popen = self.target
        if is_a(popen, "asyncio.subprocess", "Process"):
            popen = popen._transport.get_extra_info("subprocess")
        return [it for it in (popen.stdout, popen.stderr) if it] if is_a(popen, "subprocess", "Popen") else []

    def tidy(self) -> None:
        """Lets a Popen collect its own child, so that `returncode` is set and no zombie stays."""
        if is_a(self.target, "subprocess", "Popen"):
            self.target.poll()


class TrackedFuture(Tracked):
    halts = True

    def running(self) -> bool:
        return not self.target.done()

    def halt(self) -> None:
        self.target.cancel()

    def cause(self) -> str:
        return thread_cause(blocks_exit=True)


class TrackedTask(TrackedFuture):
    def running(self) -> bool:
        """There is no point in waiting for it in the thread that it needs in order to end."""
        return (
            not self.target.done()
            and self.target.get_loop() is not sys.modules["asyncio"]._get_running_loop()
        )

    def halt(self) -> None:
        """Cancelled, it would look finished while a thread behind it runs on, so callbacks replace that."""
        if not (self.cancel or self.force or self.target.get_loop().is_closed()):
            self.target.get_loop().call_soon_threadsafe(self.target.cancel)

    def cause(self) -> str:
        return "still running"


class TrackedThread(Tracked):
    def _default_name(self) -> str:
        return str(self.target.name)

    def running(self) -> bool:
        return bool(self.target.is_alive()) and self.target.ident != get_ident()

    def spent(self) -> bool:
        return self.target.ident is not None and not self.target.is_alive()

    def cause(self) -> str:
        return thread_cause(blocks_exit=not self.target.daemon)


def thread_cause(*, blocks_exit: bool) -> str:
    cause = "still running, and a thread cannot be killed"
    return f"{cause}; it will block the interpreter's exit" if blocks_exit else cause
