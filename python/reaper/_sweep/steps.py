"""A sweep from start to end: select, stop, look again, remove files, read the GPUs."""

from __future__ import annotations

from time import monotonic

from .._base.deadline import Deadline
from .._base.log import label, warn
from .._base.report import Entry
from .._job.ladder import Ladder
from .._native import Process
from .gpu import Gpus
from .reasons import Doubt
from .report import SweepReport
from .request import Request
from .selection import Selection
from .slurm import Controller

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
        if selection.taken or selection.finished_records or request.globs or request.presets:
            self._clear(selection)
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

    def _clear(self, selection: Selection) -> None:
        from .removal import Removal  # With all that it needs, it takes a millisecond to load.

        removal = Removal(self._request, selection, self._report)
        if selection.taken and not self._report.dry_run:
            self._stop(selection)
            removal.look_again()
        removal.finish(self._taken)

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

    def _warn(self) -> None:
        """Says what could not be established."""
        report = self._report
        for line in report._spared_for(Doubt):
            warn(line)
        if self._gpus.trouble:
            warn(self._gpus.trouble)
        for entry in report.errors:
            warn(str(entry))
