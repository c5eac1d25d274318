"""Lays processes out as trees."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .._base.log import printable
from .._native import Process, identity_of

_DEEPEST_INDENT = 24
_FEWEST_TO_FOLD = 3
_LONGEST_TITLE = 4096
_DIGITS = re.compile(r"\d+")


def title(process: Process) -> str:
    """The command line, and the comm too where that tells more."""
    line, comm = " ".join(process.cmdline), process.comm
    line = line if len(line) <= _LONGEST_TITLE else line[:_LONGEST_TITLE] + "..."
    return printable(line if comm in line else f"[{comm}] {line}".rstrip())


def _children(processes: Sequence[Process]) -> tuple[list[Process], dict[int, list[Process]]]:
    """The tops, and each pid's children. A parent is never younger than its child, whatever its pid."""
    by_pid = {process.pid: process for process in processes}
    tops: list[Process] = []
    children: dict[int, list[Process]] = {}
    for process in processes:
        parent = by_pid.get(process.ppid)
        if parent and identity_of(parent)[1] <= identity_of(process)[1]:
            children.setdefault(process.ppid, []).append(process)
        else:
            tops.append(process)
    return tops, children


def _shapes(tops: list[Process], children: dict[int, list[Process]]) -> dict[int, int]:
    """A number for each pid, shared by those whose trees look alike but for digits."""
    order = list(tops)
    for process in order:
        order += children.get(process.pid, ())
    shapes: dict[int, int] = {}
    known: dict[object, int] = {}
    plain: dict[tuple[str, ...], str] = {}
    for process in reversed(order):
        line = process.cmdline
        if line not in plain:
            plain[line] = _DIGITS.sub("0", " ".join(line))
        below = tuple(sorted(shapes[child.pid] for child in children.get(process.pid, ())))
        state = "S" if process.state == "R" else process.state
        look = (plain[line], process.comm.rstrip("0123456789"), process.uid, state, below)
        shapes[process.pid] = known.setdefault(look, len(known))
    return shapes


def rows(processes: Sequence[Process], *, fold: bool, unicode: bool) -> Iterator[tuple[str, list[Process]]]:
    """Each line's branches, and its process; with `fold`, several that look alike may share a line."""
    tops, children = _children(processes)
    shapes = _shapes(tops, children) if fold else {}
    fork, last, through = ("├─ ", "└─ ", "│  ") if unicode else ("|- ", "`- ", "|  ")

    def lines(siblings: list[Process], *, of_folded: bool) -> list[list[Process]]:
        alike: dict[int, list[Process]] = {}
        for process in siblings:
            alike.setdefault(shapes.get(process.pid, -process.pid), []).append(process)
        folded = [group for group in alike.values() if of_folded or len(group) >= _FEWEST_TO_FOLD]
        single = [
            [p] for group in alike.values() if not of_folded and len(group) < _FEWEST_TO_FOLD for p in group
        ]
        return sorted(folded + single, key=lambda group: group[0].pid)

    pending = [("", "", group) for group in reversed(lines(tops, of_folded=False))]
    while pending:
        branch, indent, group = pending.pop()
        yield branch, group
        below = [child for process in group for child in children.get(process.pid, ())]
        for at, line in enumerate(reversed(lines(below, of_folded=len(group) > 1)) if below else ()):
            deeper = indent + (through if at else "   ") if len(indent) < 3 * _DEEPEST_INDENT else indent
            pending.append((indent + (fork if at else last), deeper, line))
