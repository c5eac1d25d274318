"""Ends a job's processes on Linux: all of them, nothing else, within a known time."""

import sys

if sys.platform != "linux":
    raise ImportError(f"reaper needs Linux: it reads /proc, which {sys.platform} lacks")

from ._native import VERSION as __version__
from ._native import Process

TYPE_CHECKING = False  # Importing typing would double the time that this package takes to load.
if TYPE_CHECKING:
    from ._base.report import Entry, Report
    from ._job.functions import descendants, find, reap
    from ._owner.reaper import Reaper
    from ._sweep import SweepReport, sweep
else:
    _LOADED_ON_USE = {
        **dict.fromkeys(("Entry", "Report"), "_base.report"),
        **dict.fromkeys(("descendants", "find", "reap"), "_job.functions"),
        **dict.fromkeys(("SweepReport", "sweep"), "_sweep"),
        "Reaper": "_owner.reaper",
    }

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'reaper' has no attribute {name!r}")
        globals()[name] = getattr(__import__(f"{__name__}.{_LOADED_ON_USE[name]}", fromlist=[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LOADED_ON_USE})


__all__ = [
    "Entry",
    "Process",
    "Reaper",
    "Report",
    "SweepReport",
    "__version__",
    "descendants",
    "find",
    "reap",
    "sweep",
]
