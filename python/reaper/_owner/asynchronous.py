"""Lets a coroutine wait for clean-up that must finish."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def finish_in_thread(function: Callable[[], T]) -> T:
    """Uses a thread of its own, since the loop's executor may be full of the very work being stopped."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="reaper-shutdown").start()
    except RuntimeError:  # Blocking the loop is better than leaving the job.
        return function()
    finished = asyncio.wrap_future(outcome)
    cancelled = None
    while not finished.done():
        try:
            await asyncio.wait([finished])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
    return finished.result()
