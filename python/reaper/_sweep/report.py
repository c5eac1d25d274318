"""What a sweep did."""

from __future__ import annotations

import os

from .._base.log import printable, some
from .._base.report import Entry
from .._native import Process

_MOST_LINES = 50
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


class ProcessEntry(Entry):
    """A process that a sweep has selected or spared, with what an administrator will ask about it."""

    __slots__ = ("job", "process", "user")

    def __init__(self, process: Process, reason: str, user: str, job: int | None) -> None:
        super().__init__(process.comm, process.pid, reason)
        self.process = process
        self.user = user
        self.job = job

    @property
    def cmdline(self) -> tuple[str, ...]:
        return self.process.cmdline

    def as_dict(self) -> dict[str, object]:
        return super().as_dict() | {"user": self.user, "job": self.job, "cmdline": list(self.cmdline)}


class SweepReport:
    """Its `str` is the status line. In entries for paths, `name` is the path."""

    def __init__(self, *, dry_run: bool, check: bool) -> None:
        self.host = os.uname().nodename
        self.dry_run = dry_run
        self.check = check
        self.selected: list[ProcessEntry] = []
        self.spared: list[ProcessEntry] = []
        self.abandoned: list[Entry] = []
        """Selected processes that are still there."""
        self.reaped = 0
        self.selected_paths: list[Entry] = []
        self.kept: list[Entry] = []
        self.removed: list[str] = []
        self.unreadable = 0
        """How many processes could not be asked whether they use the paths."""
        self.unjudged: list[Entry] = []
        """The processes, paths and devices about which something could not be established."""
        self.hints: list[Entry] = []
        """What was spared, though a flag would take it, and what was kept, though --path names it."""
        self.has_gpu = False
        self.gpu_mem_mib: int | None = None
        """In use on all GPUs together; None without a GPU or an answer."""
        self.errors: list[Entry] = []
        self.elapsed = 0.0

    @property
    def procs(self) -> int:
        """How many selected processes are still alive."""
        return len(self.selected if self.dry_run else self.abandoned)

    @property
    def ok(self) -> bool:
        """Nothing is still there and nothing failed; for a check, also nothing to take and nothing in doubt."""
        found_fault = self.check and (self.selected or self.selected_paths or self.unjudged)
        return not (self.abandoned or self.errors or found_fault)

    @property
    def gpu_mem(self) -> str:
        if not self.has_gpu:
            return "n/a"
        return "unknown" if self.gpu_mem_mib is None else f"{self.gpu_mem_mib}MiB"

    @property
    def warnings(self) -> list[str]:
        """What could not be established, ended or removed, as lines for a log."""
        return [
            *grouped(self.unjudged),
            *(f"still there: {it}" for it in self.abandoned[:_MOST_LINES]),
            *map(str, self.errors[:_MOST_LINES]),
            *grouped(self.errors[_MOST_LINES:]),
        ]

    def __str__(self) -> str:
        figures = (
            f"procs={self.procs} gpu_mem={self.gpu_mem} reaped={self.reaped} removed={len(self.removed)}"
        )
        counts = {"unjudged": len(self.unjudged), "errors": len(self.errors)}
        figures += "".join(f" {name}={number}" for name, number in counts.items() if number)
        mode = " check" if self.check else " dry-run" if self.dry_run else ""
        return f"[node-cleanup] {printable(self.host)} {figures}{mode}"

    def __repr__(self) -> str:
        return f"<SweepReport {self}>"

    def as_dict(self) -> dict[str, object]:
        """The same in plain values, ready for JSON."""
        document: dict[str, object] = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        for name in ("selected", "spared", "abandoned", "unjudged", "errors"):
            document[name] = [entry.as_dict() for entry in getattr(self, name)]
        for name in ("selected_paths", "kept"):
            document[name] = [{"path": entry.name, "reason": entry.reason} for entry in getattr(self, name)]
        return {**document, "elapsed": round(self.elapsed, 4)}


def grouped(entries: list[Entry]) -> list[str]:
    """A line for each reason."""
    names: dict[tuple[str, str], list[str]] = {}
    for it in entries:
        verb = "spared " if it.pid else "kept " if it.name.startswith("/") else ""
        names.setdefault((verb, it.reason), []).append(f"{it.pid} ({it.name})" if it.pid else it.name)
    return [f"{verb}{some(found, 5)}: {reason}" for (verb, reason), found in names.items()]
