"""Shuts down, at interpreter exit, the Reapers that were left open."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Thread

_shutdowns: dict[Callable[[], object], Thread | None] = {}
"""That of each open Reaper, with the thread whose `with` block it is in."""
_hooked_in: set[int] = set()
_has_begun = False
os.register_at_fork(after_in_child=_shutdowns.clear)


def watch(shutdown: Callable[[], object], thread: Thread | None = None) -> None:
    _shutdowns[shutdown] = thread or _shutdowns.get(shutdown)
    if os.getpid() not in _hooked_in:
        if not _hooked_in:
            _hook_threading()
        _hooked_in.add(os.getpid())
        if util := sys.modules.get("multiprocessing.util"):  # One of its processes joins its children first.
            util.Finalize(None, _shut_down_unattended, exitpriority=100)


def forget(shutdown: Callable[[], object]) -> None:
    _shutdowns.pop(shutdown, None)


def was_interrupted() -> bool:
    """Whether a Ctrl-C is why the program is closing: one being handled, one that ended it, or asyncio's."""
    errors = [sys.exc_info()[1], getattr(sys, "last_value", None) if _has_begun else None]
    for error in errors:
        if isinstance(error, KeyboardInterrupt):
            return True
        if error and error.__context__ not in errors:
            errors.append(error.__context__)
    signal = sys.modules.get("signal")
    runner = signal and getattr(getattr(signal.getsignal(signal.SIGINT), "func", None), "__self__", None)
    return bool(getattr(runner, "_interrupt_count", 0))


def _hook_threading() -> None:
    """Executors join their threads from hooks that run before `atexit`'s, the last registered first.

    Only by standing in for the function that calls those can this run before all of them.
    """
    import threading

    join_threads = threading._shutdown  # type: ignore[attr-defined]

    def shutdown() -> None:
        global _has_begun
        _has_begun = True
        try:
            _shut_down_unattended()
        finally:
            join_threads()
            _shut_down(list(_shutdowns))

    threading._shutdown = shutdown  # type: ignore[attr-defined]


def _shut_down_unattended() -> None:
    def will_close_it(thread: Thread | None) -> bool:
        return bool(thread and thread.ident != get_ident() and thread.is_alive() and not thread.daemon)

    _shut_down([shutdown for shutdown, thread in list(_shutdowns.items()) if not will_close_it(thread)])


def _shut_down(shutdowns: list[Callable[[], object]]) -> None:
    """The newest first, and all of them even after a Ctrl-C."""
    interrupt = None
    for shutdown in reversed(shutdowns):
        try:
            shutdown()
        except BaseException as error:
            interrupt = error
    if interrupt:
        raise interrupt
