"""Turns what became of a job's members into a report. Nothing counts as graceful that something else ended."""

from __future__ import annotations

import os

from .. import _native
from .._base.log import ending, signal_name, some, warn
from .._base.process import lookup
from .._base.report import Entry, Report
from .._native import Fate
from .sparing import Doubt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container

    from .._native import Member, Process
    from .job import Job

_SIGINT, _SIGKILL = 2, 9


def build_report(
    job: Job,
    signal: int,
    name_of: Callable[[Member], str],
    was_timed_out: Callable[[Member], bool],
    *,
    dumping: Container[int],
    forced: bool,
    cut_short_by: BaseException | None,
) -> Report:
    """`forced` says whether that step was reached, and `dumping` who was writing a core file then."""
    report, members = Report(), job.members()
    after_signal = f"ended after {signal_name(signal)}"
    for member in members:
        if member.alive:
            continue
        fate, status = member.fate, member.status
        if fate == Fate.SIGNALLED and status is None and not member.interrupted:
            entries, reason = report.graceful, after_signal
        elif fate == Fate.KILLED:
            cut = " while it was dumping core, so the core file is cut short" if member.pid in dumping else ""
            entries, reason = report.forced, f"killed{cut}"
        elif fate != Fate.SIGNALLED and was_timed_out(member):
            entries, reason = report.forced, "ended by the guardian, as its time had run out"
        elif status == _SIGKILL != signal:
            entries, reason = (
                report.forced,
                "killed by something else, such as a launcher, Slurm or the OOM killer",
            )
        else:
            entries, reason = (
                report.graceful,
                _how_it_ended(member, _SIGINT if member.interrupted else signal),
            )
        entries.append(Entry(name_of(member), member.pid, reason))

    living = [member for member in members if member.alive]
    for member, wchan in zip(living, _native.contents([it.process for it in living], "wchan"), strict=True):
        report.abandoned.append(
            Entry(name_of(member), member.pid, _why_alive(member, signal, wchan, forced=forced))
        )
    report.abandoned += [Entry("?", pid, "no permission: /proc hides it") for pid in job.core.hidden]
    for process, why in job.spared.items():
        if isinstance(why, Doubt) and process.is_alive():
            report.abandoned.append(Entry(process.comm, process.pid, f"spared: {why.text}"))
    if not report.abandoned and (cut_short_by or not job.core.settled):
        reason = (
            f"the ladder was cut short by {cut_short_by!r}" if cut_short_by else "new ones keep appearing"
        )
        report.abandoned.append(Entry("processes that were not found", None, reason))
    return report


def _how_it_ended(member: Member, signal: int) -> str:
    code = os.waitstatus_to_exitcode(member.status or 0)
    if member.fate in (Fate.SIGNALLED, Fate.SIGNALLED_ELSEWHERE):
        return f"ended after {signal_name(signal)}" + ("" if code in (0, -signal) else f": it {ending(code)}")
    return "exited by itself" if code >= 0 else f"{ending(code)}, which this ladder did not send"


def _why_alive(member: Member, signal: int, wchan: str, *, forced: bool) -> str:
    process = lookup(member.pid) or member.process
    if member.fate == Fate.DENIED:
        return f"no permission (user {process.uid})"
    still = "still there after the forced step" if forced else "still running"
    reason = f"{still}: {state_of(process, wchan)}"
    if forced:
        return reason
    if member.fate == Fate.LATE:
        return f"{reason}; not signalled, as it was started after the signal"
    if member.fate == Fate.UNTOUCHED and member.waits_for:
        return f"{reason}; not signalled yet, as it waits for {member.waits_for}"
    return f"{reason}; it ignores {signal_name(signal)}" if _native.ignores(process, signal) else reason


def state_of(process: Process, wchan: str) -> str:
    """Some kernels give 0 for every wchan."""
    return f"state {process.state}" + (f", wchan {wchan}" if wchan not in ("", "0") else "")


def warn_of_abandoned(report: Report) -> None:
    """For the library's callers. The commands list the survivors in their own way."""
    if report.abandoned:
        warn(f"abandoned {len(report.abandoned)}: {some(report.abandoned, 50)}")
