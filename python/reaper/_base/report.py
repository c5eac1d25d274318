"""What a ladder did."""

from __future__ import annotations

from .log import printable, some


class Entry:
    """A process, a piece of work or a path, and what happened to it. Only a process has a `pid`."""

    __slots__ = ("name", "pid", "reason")

    def __init__(self, name: str, pid: int | None, reason: str) -> None:
        self.name = name
        self.pid = pid
        self.reason = reason

    def __repr__(self) -> str:
        return f"Entry(name={self.name!r}, pid={self.pid}, reason={self.reason!r})"

    def __str__(self) -> str:
        who = self.name if self.pid is None else f"{self.pid} ({self.name})"
        return printable(f"{who}: {self.reason}")

    def as_dict(self) -> dict[str, object]:
        return {"name": self.name, "pid": self.pid, "reason": self.reason}


class Report:
    """The outcome of `reap`, `Reaper.stop` or `Reaper.shutdown`."""

    def __init__(self) -> None:
        self.graceful: list[Entry] = []
        """What ended before the forced step."""
        self.forced: list[Entry] = []
        """What was ended by SIGKILL, whoever sent it, by the guardian, or by its `force` callback."""
        self.abandoned: list[Entry] = []
        """What is still there, and why."""
        self.errors: list[Entry] = []
        """Callbacks that raised or did not return, and paths that could not be removed."""
        self.removed: list[str] = []
        self.elapsed = 0.0
        """Seconds."""

    @property
    def ok(self) -> bool:
        """Nothing was abandoned and nothing failed."""
        return not self.abandoned and not self.errors

    def __str__(self) -> str:
        parts = [f"{len(self.graceful)} graceful, {len(self.forced)} forced"]
        for word, entries in (("abandoned", self.abandoned), ("failed", self.errors)):
            if entries:
                parts.append(f"{len(entries)} {word} [{some(entries, 3)}]")
        if self.removed:
            parts.append(f"{len(self.removed)} removed")
        return f"{'ok' if self.ok else 'not ok'}: {', '.join(parts)} in {self.elapsed:.3f}s"

    def __repr__(self) -> str:
        return f"<Report {self}>"

    def as_dict(self) -> dict[str, object]:
        """The same in plain values, ready for JSON."""
        lists = ("graceful", "forced", "abandoned", "errors")
        entries = {name: [entry.as_dict() for entry in getattr(self, name)] for name in lists}
        return {"ok": self.ok, **entries, "removed": self.removed, "elapsed": round(self.elapsed, 4)}
