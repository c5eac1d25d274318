"""A sweep's dealings with files: a look before the processes are stopped, and the removal afterwards."""

from __future__ import annotations

from collections.abc import Collection

from .._base.log import warn
from .._base.remove import NO_ANSWER
from .._base.report import Entry
from .._job import records as _records
from .._native import Process
from . import files
from .paths import Candidates
from .reasons import Doubt
from .report import SweepReport
from .request import Request
from .selection import Selection
from .sources import sources


class Removal:
    def __init__(self, request: Request, selection: Selection, report: SweepReport) -> None:
        """It may refuse a glob, so it comes before any signal."""
        self._request = request
        self._report = report
        self._records = selection.finished_records
        self._candidates = Candidates(request, sources(request, self._records, reaping=bool(selection.taken)))
        self._were_held = self._candidates.held_by(selection.taken)

    def look_again(self) -> None:
        """After the ladder. While anything survives, dead Reapers keep their paths and their records."""
        if self._report.abandoned:
            self._records = []
        self._candidates = self._candidates.again(sources(self._request, self._records, reaping=True))

    def finish(self, selected: Collection[Process]) -> None:
        report, candidates = self._report, self._candidates
        taken, kept, report.unreadable = candidates.judge(self._were_held, selected, dry_run=report.dry_run)
        report.selected_paths = [Entry(path, None, reason) for path, reason in taken.items()]
        report.errors += [Entry(glob, None, NO_ANSWER) for glob in candidates.unanswered]
        for path, reason in kept.items():
            if reason == NO_ANSWER:
                report.errors.append(Entry(path, None, reason))
            elif isinstance(reason, Doubt):
                warn(f"kept {path}: {reason}")
        if not report.dry_run:
            kept |= self._remove(list(taken))
            self._delete_records()
        report.kept = [Entry(path, None, reason) for path, reason in kept.items()]

    def _remove(self, paths: list[str]) -> dict[str, str]:
        """Returns those that stay, with the reasons."""
        targets = [(path, self._candidates.facts[path]["inode"]) for path in paths]
        problems = files.remove(targets, self._request.policy.kill_wait) if targets else []
        failed = {path: problem for path, problem in zip(paths, problems, strict=True) if problem}
        self._report.removed = [path for path in paths if path not in failed]
        self._report.errors += [Entry(path, None, f"not removed: {why}") for path, why in failed.items()]
        return failed

    def _delete_records(self) -> None:
        remaining = self._candidates.facts.keys() - self._report.removed
        for record in [] if self._candidates.unanswered else self._records:
            if remaining.isdisjoint(record["paths"]):
                _records.delete_reaper(record)
