"""`sweep`: cleans a node of leftover processes and their files. `steps` holds the order of things."""

from __future__ import annotations

import os
from collections.abc import Iterable

from .._job.policy import Policy
from .report import SweepReport
from .request import Request
from .steps import Sweep

__all__ = ["SweepReport", "sweep"]

GRACE, KILL_WAIT = 2, 10
"""The defaults, in seconds. Leftovers have nothing to save, and the next job is waiting."""


def sweep(
    *patterns: str,
    presets: Iterable[str] | str = (),
    paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    exclude: Iterable[str] | str = (),
    job: int | str | None = None,
    exclusive: bool = False,
    user: int | str | None = None,
    all_users: bool = False,
    older_than: float | None = None,
    gpu: bool | Iterable[int | str] | int | str = False,
    max_gpu_mem: int | None = None,
    grace: float = GRACE,
    kill_wait: float = KILL_WAIT,
    dry_run: bool = False,
) -> SweepReport:
    """Does what `reaper sweep` does: see docs/sweep.md. Times are seconds, and sizes bytes.

    Raises ValueError for a refused pattern or path, before anything is touched.
    """
    request = Request(
        patterns,
        presets=presets,
        paths=paths,
        exclude=exclude,
        job=job,
        exclusive=exclusive,
        user=user,
        all_users=all_users,
        older_than=older_than,
        gpu=gpu,
        max_gpu_mem=max_gpu_mem,
        policy=Policy(grace=grace, kill_wait=kill_wait),
    )
    return Sweep(request, dry_run=dry_run).run()
