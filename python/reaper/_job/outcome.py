"""What became of a tree's members, as entries of a report."""

from __future__ import annotations

from .. import _native
from .._base.process import recall
from .._base.report import Entry, Report


def tally(tree: _native.Tree, names: dict[int, str], signal: str, *, forced: bool) -> Report:
    """`names` are those that the caller gave to pids, and `forced` says whether that step was reached."""
    report = Report()
    living, denied = tree.living(), set(tree.denied())
    still = "still there after the forced step" if forced else "still running"
    for process, wchan in zip(living, _native.contents(living, "wchan"), strict=True):
        state = (recall(process._identity) or process).state
        reason = f"{still}: state {state}" + (f", wchan {wchan}" if wchan not in ("", "0") else "")
        if process.pid in denied:
            reason = f"no permission (user {process.uid})"
        report.abandoned.append(Entry(names.get(process.pid, process.comm), process.pid, reason))
    report.abandoned += [Entry("?", pid, "no permission: /proc hides it") for pid in tree.hidden()]

    def entries(ended: list[tuple[int, str]], reason: str) -> list[Entry]:
        return [Entry(names.get(pid, comm), pid, reason) for pid, comm in ended]

    unsignalled, signalled, killed = tree.ended()
    report.graceful = entries(unsignalled, "exited by itself") + entries(signalled, f"ended after {signal}")
    report.forced = entries(killed, "killed")
    return report
