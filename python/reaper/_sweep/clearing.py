"""The steps of a sweep that has found something: judging the suspects, stopping them, and clearing their files.

A preset or an Epilog comes here on a clean node too, so what judges and stops is loaded only when needed.
"""

from __future__ import annotations

import os

from .. import _native
from .._base.deadline import Deadline
from .._base.log import label
from .._base.report import Entry
from .._native import Process
from .audit import Audit
from .report import ProcessEntry
from .request import job_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .paths import Paths
    from .report import SweepReport
    from .request import Request
    from .select import Node, Suspect
    from .verdicts import Verdicts

_MOST_ROUNDS = 3
_RESTART_TIME = 0.25
"""How long a parent that outlives its child is given to show that it starts another."""


class Clearing:
    """`steps.perform` calls its methods in order."""

    def __init__(self, request: Request, node: Node, report: SweepReport, log: Callable[[str], None]) -> None:
        self._request = request
        self._node = node
        self._report = report
        self._audit = Audit(log, request.job or job_number(os.environ.get("SLURM_JOB_ID")))
        self._verdicts: Verdicts | None = None
        self._paths: Paths | None = None
        self._ended: set[Process] = set()

    def select(self, suspects: dict[Process, list[Suspect]]) -> None:
        if not self._verdicts and (suspects or self._node.dead_reapers or self._request.whole_user):
            from .verdicts import Verdicts

            self._verdicts = Verdicts(self._request, self._node)
        if self._verdicts:
            self._verdicts.judge(suspects)

    def find_paths(self) -> None:
        request, verdicts = self._request, self._verdicts
        takes_files = verdicts and (verdicts.finished_reapers or verdicts.takes_whole_user)
        if (
            request.globs
            or request.presets
            or takes_files
            or (verdicts and verdicts.taken and request.takes_leftovers)
        ):
            from .paths import Paths

            self._paths = Paths(request, self._node, verdicts)

    def stop_and_remove(self) -> None:
        if not self._request.dry_run:
            self._stop_until_quiet()
        if self._paths:
            self._paths.clear(self._report, self._audit, after_stop=bool(self._ended))

    def _stop_until_quiet(self) -> None:
        """Whatever has appeared since the last look is stopped too, unless a parent keeps restarting it."""
        verdicts, report = self._verdicts, self._report
        if not verdicts or not verdicts.ladders:
            return
        for _ in range(_MOST_ROUNDS):
            parents = self._stop(verdicts)
            patience = Deadline(_RESTART_TIME)
            for parent in parents:
                _native.wait_for(parent, patience.left)
            self.select(self._node.look())
            new = [process for process in verdicts.taken if process not in self._ended]
            if not new:
                return
            if report.abandoned or any(verdicts.parent(process) in parents for process in new):
                break
        for process in new:
            starter = verdicts.parent(process)
            why = "started during the sweep" + (f" by {label(starter)}" if starter else "")
            report.abandoned.append(self._entry(process, why))

    def _stop(self, verdicts: Verdicts) -> set[Process]:
        """Runs the ladders, and returns the parents that were not taken and could start their children again."""
        from .._job.ladder import stop_all

        parents = {it: verdicts.living_parent(it) for it in verdicts.taken if it not in self._ended}
        # Logged first, so that the trail is whole even if the sweep is killed.
        for process, parent in parents.items():
            self._audit.process(self._entry(process, verdicts.taken[process]), parent)
        self._ended.update(parents)
        outcomes = stop_all([ladder for ladder, _ in verdicts.ladders])
        for process in verdicts.note_latecomers():
            self._audit.process(self._entry(process, verdicts.taken[process]), None)
            self._ended.add(process)
        by_pid = {process.pid: process for process in verdicts.taken}
        for outcome in outcomes:
            self._report.reaped += len(outcome.graceful) + len(outcome.forced)
            left = ((it, by_pid.get(it.pid or 0)) for it in outcome.abandoned)
            self._report.abandoned += [
                self._entry(process, it.reason) if process else it for it, process in left
            ]
        return set(filter(None, parents.values())).difference(_native.lineage())

    def conclude(self) -> None:
        """Writes the verdicts into the report."""
        if not (verdicts := self._verdicts):
            return
        from .._job.outcome import state_of
        from .._job.sparing import Doubt, Hint

        report = self._report
        # The ladder says it of those that it has abandoned.
        untouched = {*verdicts.spared, *verdicts.taken}.difference(self._ended)
        stuck = [it for it in untouched if it.state == "D"]
        where = {
            it: f"; in the kernel: {state_of(it, wchan)}"
            for it, wchan in zip(stuck, _native.contents(stuck, "wchan"), strict=True)
        }
        report.selected = [
            self._entry(it, reason + where.get(it, "")) for it, reason in verdicts.taken.items()
        ]
        for process, reason in verdicts.spared.items():
            if process not in verdicts.taken:
                report.spared.append(entry := self._entry(process, reason.text + where.get(process, "")))
                if isinstance(reason, Doubt | Hint):
                    (report.unjudged if isinstance(reason, Doubt) else report.hints).append(entry)
        if refusal := verdicts.whole_user_refusal:
            what = f"--whole-user takes only provable leftovers of user {self._request.uid}"
            entry_of_user = Entry(what, None, refusal.text)
            (report.unjudged if isinstance(refusal, Doubt) else report.hints).append(entry_of_user)
        report.errors += verdicts.left_of_job()

    def _entry(self, process: Process, reason: str) -> ProcessEntry:
        job = self._verdicts.job_of(process) if self._verdicts else None
        return ProcessEntry(process, reason, self._audit.user_name(process.uid), job)
