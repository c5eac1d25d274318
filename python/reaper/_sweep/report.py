"""What a sweep did."""

from __future__ import annotations

import os

from .._base.log import printable, some
from .._base.report import Entry
from .._native import Process

_PLAIN_FIELDS = (
    "host",
    "ok",
    "dry_run",
    "procs",
    "reaped",
    "gpu_mem",
    "gpu_mem_mib",
    "removed",
    "unreadable",
)


class SweepReport:
    """Its `str` is the status line. In entries for paths, `name` is the path."""

    def __init__(self, *, dry_run: bool) -> None:
        self.host = os.uname().nodename
        self.dry_run = dry_run
        self.selected: list[Entry] = []
        self.spared: list[Entry] = []
        self.abandoned: list[Entry] = []
        """Selected processes that are still there."""
        self.reaped = 0
        self.selected_paths: list[Entry] = []
        self.kept: list[Entry] = []
        self.removed: list[str] = []
        self.unreadable = 0
        """How many processes could not be asked whether they use the paths."""
        self.has_gpu = False
        self.gpu_mem_mib: int | None = None
        """In use on all GPUs together; None without a GPU or an answer."""
        self.errors: list[Entry] = []
        self.elapsed = 0.0
        self._processes: dict[int, Process] = {}

    @property
    def procs(self) -> int:
        """How many selected processes are still alive."""
        return len(self.selected if self.dry_run else self.abandoned)

    @property
    def ok(self) -> bool:
        return not self.abandoned and not self.errors

    @property
    def gpu_mem(self) -> str:
        if not self.has_gpu:
            return "n/a"
        return "unknown" if self.gpu_mem_mib is None else f"{self.gpu_mem_mib}MiB"

    def _entries(self, reasons: dict[Process, str]) -> list[Entry]:
        self._processes.update({process.pid: process for process in reasons})
        return [Entry(process.comm, process.pid, reason) for process, reason in reasons.items()]

    def _spared_for(self, kind: type[str]) -> list[str]:
        """A line for each reason of this kind."""
        by_reason: dict[str, list[str]] = {}
        for entry in self.spared:
            if isinstance(entry.reason, kind):
                by_reason.setdefault(entry.reason, []).append(f"{entry.pid} ({entry.name})")
        return [f"spared {some(names, 5)}: {reason}" for reason, names in by_reason.items()]

    def __str__(self) -> str:
        figures = f"procs={self.procs} gpu_mem={self.gpu_mem} reaped={self.reaped}"
        figures += f" removed={len(self.removed)}"
        return f"[node-cleanup] {printable(self.host)} {figures}" + (" dry-run" if self.dry_run else "")

    def __repr__(self) -> str:
        return f"<SweepReport {self}>"

    def as_dict(self) -> dict[str, object]:
        """The same in plain values, ready for JSON."""
        document: dict[str, object] = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        for name in ("selected", "spared", "abandoned", "errors"):
            document[name] = [entry.as_dict() for entry in getattr(self, name)]
        for name in ("selected_paths", "kept"):
            document[name] = [{"path": entry.name, "reason": entry.reason} for entry in getattr(self, name)]
        return {**document, "elapsed": round(self.elapsed, 4)}
