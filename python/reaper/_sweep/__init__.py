"""`sweep`: cleans a node of leftover processes and their files. Start with `steps`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from .._base.log import info, warn
from .report import SweepReport
from .request import KILL_WAIT, Request
from .steps import perform

__all__ = ["SweepReport", "sweep"]


def sweep(
    *patterns: str,
    presets: Iterable[str] | str = (),
    paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    exclude: Iterable[str] | str = (),
    job: int | str | None = None,
    exclusive: bool = False,
    user: int | str | None = None,
    all_users: bool = False,
    whole_user: bool = False,
    older_than: float | None = None,
    gpu: bool | Iterable[int | str] | int | str = False,
    port: Iterable[int | str] | int | str = (),
    max_gpu_mem: int | None = None,
    grace: float | None = None,
    kill_wait: float = KILL_WAIT,
    dry_run: bool = False,
    check: bool = False,
) -> SweepReport:
    """Does what `reaper sweep` does: see docs/reference/sweep.md. Times are seconds, and sizes bytes.

    Raises ValueError for a refused pattern or path, before anything is touched.
    """
    report = perform(Request(**locals()), info)
    for line in report.warnings:
        warn(line)
    return report
