"""Finishes the work of Reapers from their records, when their owner has died or a timer has run out.

A guardian runs `main` in a fresh interpreter, and running guardians hold this module's name: it is a format.
A sweep calls `jobs_of` too, for Reapers that have lost their guardian as well.
"""

from __future__ import annotations

import json
import os
import sys
import time

from ._base.deadline import Call
from ._base.process import recall
from ._base.report import Report
from ._job import marks, records, scratch
from ._job.drain import drain
from ._job.job import Job
from ._job.ladder import Ladder, stop_all
from ._job.sparing import Protection, Sparing
from ._native import Order, Process, Sender, identity_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable

    from ._job.policy import Policy
    from ._job.records import ReaperRecord


class Unfinished:
    """The job of some Reapers that have the same owner and settings, and so can share one ladder."""

    def __init__(self, reapers: list[ReaperRecord], job: Job) -> None:
        self.reapers = reapers
        self.job = job
        self.policy: Policy = reapers[0].policy


def jobs_of(
    reapers: Iterable[ReaperRecord],
    only_marks: Collection[str] | None = None,
    rules: Callable[[Protection, Process | None], Sparing] = Sparing,
) -> list[Unfinished]:
    """What the Reapers would have stopped, or only the jobs whose marks' records have these names."""
    alike: dict[object, list[ReaperRecord]] = {}
    for each in reapers:
        alike.setdefault(
            (each.owner, *vars(each.policy).values(), *each.protected, *each.patterns), []
        ).append(each)
    unfinished = []
    for group in alike.values():
        wanted = [
            it
            for each in group
            for it in each.marks
            if only_marks is None or records.mark_name(it.mark) in only_marks
        ]
        protection = Protection(filter(None, map(recall, group[0].protected)), group[0].patterns)
        owner = recall(group[0].owner)
        if wanted or only_marks is None:
            sparing = rules(protection, owner if owner and owner.is_alive() else None)
            unfinished.append(Unfinished(group, Job.of_records(group, wanted, sparing)))
    return unfinished


def main() -> None:
    """Takes the guardian's pid, then the records whose timers have run out, or an empty word if the owner has died.

    The guardian's copy of the records comes on standard input. One of format 1 has none, and names an idle
    Reaper by its bare id.
    """
    guardian, due = Process(int(sys.argv[1])), set(sys.argv[2:]) - {""}
    words = sys.stdin.buffer.read().split(b"\0")
    texts = {name.decode(): text for name, text in zip(words[::2], words[1::2], strict=False)}
    death = json.loads(texts.get("death", b"{}"))
    reapers = records.assemble(texts, os.geteuid())[0] if texts else _stored_by(guardian)
    marks.in_memory.update({record.mark: record for reaper in reapers for record in reaper.marks})
    whole = [each for each in reapers if not due or due & {each.id, records.reaper_name(each.id)}]
    last_alive = death.get("time", time.time())

    noting = Call("paths", lambda: scratch.note_identities(whole, last_alive))
    unfinished = jobs_of(whole) + (
        jobs_of([each for each in reapers if each not in whole], due) if due else []
    )
    if not due:
        drain([process for each in unfinished for process in each.job.living()], guardian)
    ladders = []
    for each in unfinished:
        order = Order.ALREADY_SENT if each.policy.signal in death.get("heard", ()) else Order.SAVERS_FIRST
        ladders.append(Ladder(each.job, each.policy, sender=Sender.SUPERVISOR, order=order))
    reports = stop_all(ladders)
    noting.wait(60)

    ended = [
        reaper
        for each, report in zip(unfinished, reports, strict=True)
        for reaper in each.reapers
        if reaper in whole
        and (report.ok or (len(each.reapers) > 1 and not jobs_of([reaper])[0].job.living()))
    ]
    _clear_away(_still_idle(ended, guardian) if due else ended, last_alive, owner_lives=bool(due))


def _stored_by(guardian: Process) -> list[ReaperRecord]:
    return [each for each in records.load_reapers(os.geteuid())[0] if each.guardian == identity_of(guardian)]


def _still_idle(reapers: list[ReaperRecord], guardian: Process) -> list[ReaperRecord]:
    """An owner that was only idle may have woken up and started another job meanwhile."""
    latest = {each.id: {it.mark for it in each.marks} for each in _stored_by(guardian)} if reapers else {}
    return [
        each for each in reapers if each.id in latest and latest[each.id] <= {it.mark for it in each.marks}
    ]


def _clear_away(reapers: list[ReaperRecord], last_alive: float, *, owner_lives: bool) -> None:
    """Removes the paths of Reapers whose jobs have ended and, once the owner has died, their records."""
    has_paths = any(each.paths for each in reapers)
    claimed = scratch.claimed_paths(os.geteuid(), {each.id for each in reapers}) if has_paths else set()
    for reaper in reapers:
        report = Report()
        scratch.remove_own(reaper, last_alive, claimed, report)
        if report.ok and not owner_lives:
            records.delete_reaper(reaper)
