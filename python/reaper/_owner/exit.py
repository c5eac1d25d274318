"""Shuts down, at interpreter exit, the Reapers that were left open."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import Thread

    from .reaper import Reaper

open_reapers: dict[Reaper, Thread | None] = {}
"""Each with the thread whose `with` block it is in."""
_hooked_in: set[int] = set()


def watch(reaper: Reaper, thread: Thread | None = None) -> None:
    open_reapers[reaper] = thread or open_reapers.get(reaper)
    if os.getpid() not in _hooked_in:
        if not _hooked_in:
            _hook_threading()
        _hooked_in.add(os.getpid())
        if util := sys.modules.get("multiprocessing.util"):  # One of its processes joins its children first.
            util.Finalize(None, _shut_down_unattended, exitpriority=100)


def _hook_threading() -> None:
    """Executors join their threads from hooks that run before `atexit`'s, the last registered first.

    Only by standing in for the function that calls those can this run before all of them.
    """
    import threading

    join_threads = threading._shutdown  # type: ignore[attr-defined]

    def shutdown() -> None:
        try:
            _shut_down_unattended()
        finally:
            join_threads()
            _shut_down(list(open_reapers))

    threading._shutdown = shutdown  # type: ignore[attr-defined]


def _shut_down_unattended() -> None:
    def will_close_it(thread: Thread | None) -> bool:
        return bool(thread and thread.ident != get_ident() and thread.is_alive() and not thread.daemon)

    _shut_down([reaper for reaper, thread in list(open_reapers.items()) if not will_close_it(thread)])


def _shut_down(reapers: list[Reaper]) -> None:
    """The newest first, and all of them even after a Ctrl-C."""
    interrupt = None
    for reaper in reversed(reapers):
        try:
            reaper.shutdown()
        except BaseException as error:
            interrupt = error
    if interrupt:
        raise interrupt
