"""A sweep from start to end: select, stop, look again, remove files, read the GPUs."""

from __future__ import annotations

from time import monotonic

from .. import _records
from .._deadline import Deadline
from .._ladder import Ladder
from .._native import Process
from .._remove import NO_ANSWER
from .._report import Entry
from .._text import label, warn
from . import files, paths
from .gpu import Gpus
from .reasons import Doubt
from .report import SweepReport
from .request import Request
from .selection import Selection
from .slurm import Controller
from .sources import sources

_MOST_ROUNDS = 3
_RESTART_TIME = 0.25
"""How long a parent that outlives its child is given to show that it starts another."""


class Sweep:
    def __init__(self, request: Request, *, dry_run: bool) -> None:
        self._request = request
        self._report = SweepReport(dry_run=dry_run)
        self._controller = Controller()
        self._gpus = Gpus(request)
        self._taken: dict[Process, str] = {}
        self._spared: dict[Process, str] = {}

    def run(self) -> SweepReport:
        began, request, report = monotonic(), self._request, self._report
        selection = self._select()
        records = selection.finished_records
        wanted = sources(request, records, reaping=bool(selection.taken))
        candidates = paths.Candidates(request, wanted)  # It may refuse a glob, so it comes before any signal.
        were_held = candidates.held_by(selection.taken)
        if selection.taken and not report.dry_run:
            self._stop(selection)
            if report.abandoned:
                records, wanted = [], sources(request, [], reaping=True)
            candidates = candidates.again(wanted)
        self._remove(candidates, were_held)
        for record in [] if report.dry_run or candidates.unanswered else records:
            if not any(path in candidates.facts and path not in report.removed for path in record["paths"]):
                _records.delete_reaper(record)
        self._gpus.conclude(report)
        report.selected = report._entries(self._taken)
        report.spared = report._entries({p: why for p, why in self._spared.items() if p not in self._taken})
        self._warn()
        report.elapsed = monotonic() - began
        return report

    def _select(self) -> Selection:
        selection = Selection(self._request, self._controller, self._gpus)
        self._taken = selection.taken | self._taken
        self._spared.update(selection.spared)
        return selection

    def _stop(self, selection: Selection) -> None:
        """Whatever has appeared since the last look is stopped too, unless a parent keeps restarting it."""
        report = self._report
        for _ in range(_MOST_ROUNDS):
            parents = self._outside_parents(selection)
            outcome = Ladder(self._request.policy, selection.members(look_only=False)).run()
            report.reaped += len(outcome.graceful) + len(outcome.forced)
            report.abandoned += outcome.abandoned
            patience = Deadline(_RESTART_TIME)
            for parent in parents.values():
                parent._wait(patience.left)
            selection = self._select()
            given_up = {entry.pid for entry in report.abandoned}
            new = [process for process in selection.taken if process.pid not in given_up]
            if not new:
                return
            if given_up or any(process.ppid in parents for process in new):
                break
        for process in new:
            starter = selection.sparing.kin.parent(process)
            why = "started during the sweep" + (f" by {label(starter)}" if starter else "")
            report.abandoned.append(Entry(process.comm, process.pid, why))

    def _outside_parents(self, selection: Selection) -> dict[int, Process]:
        kin = selection.sparing.kin
        parents = {kin.parent(process) for process in selection.taken if not kin.is_adopted(process)}
        outside = parents - selection.taken.keys() - set(selection.sparing.lineage)
        return {parent.pid: parent for parent in outside if parent}

    def _remove(self, candidates: paths.Candidates, were_held: set[tuple[str, int]]) -> None:
        report = self._report
        taken, kept, report.unreadable = candidates.judge(were_held, self._taken, dry_run=report.dry_run)
        report.selected_paths = [Entry(path, None, reason) for path, reason in taken.items()]
        report.errors += [Entry(glob, None, NO_ANSWER) for glob in candidates.unanswered]
        report.errors += [Entry(path, None, reason) for path, reason in kept.items() if reason == NO_ANSWER]
        if taken and not report.dry_run:
            targets = [(path, candidates.facts[path]["inode"]) for path in taken]
            problems = files.remove(targets, self._request.policy.kill_wait)
            for path, problem in zip(taken, problems, strict=True):
                if problem:
                    kept[path] = problem
                    report.errors.append(Entry(path, None, f"not removed: {problem}"))
                else:
                    report.removed.append(path)
        report.kept = [Entry(path, None, reason) for path, reason in kept.items()]

    def _warn(self) -> None:
        """Says what could not be established."""
        report = self._report
        for line in report._spared_for(Doubt):
            warn(line)
        for entry in report.kept:
            if isinstance(entry.reason, Doubt) and entry.reason != NO_ANSWER:
                warn(f"kept {entry}")
        if self._gpus.trouble:
            warn(self._gpus.trouble)
        for entry in report.errors:
            warn(str(entry))
