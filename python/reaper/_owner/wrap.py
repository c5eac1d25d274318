"""Chooses the kind of `Tracked` for a target."""

from __future__ import annotations

from .._base.process import is_a
from .tracked import Tracked, TrackedFuture, TrackedProcess, TrackedTask, TrackedThread

_FROM_POOLS = (
    ("concurrent.futures._base", "Executor"),
    ("multiprocessing.pool", "Pool"),
    ("multiprocessing.process", "BaseProcess"),
    ("distributed.deploy.spec", "SpecCluster"),
)


def is_from_pools(target: object) -> bool:
    return any(is_a(target, module, name) for module, name in _FROM_POOLS)


def wrap(target: object) -> Tracked:
    if is_a(target, "concurrent.futures._base", "Future"):
        return TrackedFuture(target)
    if is_a(target, "asyncio", "Future"):
        return TrackedTask(target)
    if is_a(target, "threading", "Thread"):
        return TrackedThread(target)
    if is_from_pools(target):
        from .pools import wrap_pool

        return wrap_pool(target)
    return TrackedProcess(target)
