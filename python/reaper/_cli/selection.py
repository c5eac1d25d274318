"""Draws a sweep's selection: each process and path, with why it is taken or spared."""

from __future__ import annotations

from .. import _native
from .._base.log import printable
from .._sweep import SweepReport
from . import forest, output

_LONGEST_TITLE = 100


def draw(report: SweepReport, screen: output.Screen) -> None:
    """Only the command line is ever cut, never the reason."""
    verdicts = {entry.pid: ("spare", entry.reason) for entry in report.spared}
    verdicts |= {entry.pid: ("take", entry.reason) for entry in report.selected}
    by_pid = {entry.process.pid: entry.process for entry in (*report.spared, *report.selected)}
    processes = [by_pid[pid] for pid in sorted(by_pid)]
    _native.load_cmdlines(processes)
    digits = len(str(max(by_pid, default=0)))
    rows = []
    for branch, (process,) in forest.rows(processes, fold=False, unicode=screen.unicode):
        title = forest.title(process)
        title = title if len(title) <= _LONGEST_TITLE else title[: _LONGEST_TITLE - 3] + "..."
        rows.append((*verdicts[process.pid], f"{process.pid:>{digits}} {branch}{title}"))
    rows += [("remove", entry.reason, printable(entry.name)) for entry in report.selected_paths]
    rows += [("keep", entry.reason, printable(entry.name)) for entry in report.kept]
    lines = []
    for verb, reason, subject in rows:
        why = f"  ({printable(reason)})"
        subject = screen.cut(subject, min(7 + len(why), (screen.width or 0) // 2))
        style = output.RED if verb in ("take", "remove") else None
        lines.append(f"{screen.paint(style, f'{verb:6}')} {subject}{screen.paint(output.DIM, why)}")
    if report.unreadable:
        lines.append(f"(the files of {report.unreadable} other processes could not be read)")
    screen.show(lines)
