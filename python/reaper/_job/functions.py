"""`find`, `descendants` and `reap`."""

from __future__ import annotations

from .. import _native
from .._base.log import label, some, warn
from .._base.process import one_or_many, refuse_untouchable, resolve
from .._base.report import Entry, Report
from .._native import SIGTERM, Patterns, Process, is_wedged
from .job import Job
from .ladder import Ladder
from .outcome import warn_of_abandoned
from .policy import GRACE, KILL_WAIT, Policy
from .sparing import Protection, Sparing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._base.process import Target


def find(*patterns: str) -> list[Process]:
    """The living processes that match any pattern, in pid order; with no pattern, all of them.

    A pattern is a regular expression, searched in comm and in the command line. The caller, its
    ancestors and kernel threads are left out. A wedged process is matched by comm alone, with a warning.
    """
    compiled = Patterns(patterns)
    lineage = set(_native.lineage())
    found = [process for process in _native.scan([compiled]) if process not in lineage]
    wedged = [process for process in found if is_wedged(process)]
    if not wedged:
        return found
    warn(f"cannot read the command line of {some(list(map(label, wedged)))}: only comm is known")
    return [
        process for process in found if not (patterns and is_wedged(process)) or compiled.matching(process)
    ]


def descendants(target: Target) -> list[Process]:
    """The living descendants of a process, parents before children. One that has gone has none."""
    root = resolve(target)
    return _native.descendants(root) if root else []


def reap(
    targets: Target | Iterable[Target],
    /,
    *,
    grace: float = GRACE,
    kill_wait: float = KILL_WAIT,
    signal: int | str = SIGTERM,
    force: bool = True,
    leader_first: bool = False,
    all_at_once: bool = False,
    launchers: Iterable[str] | str = (),
    protect: Iterable[Target | str] | Target | str = (),
) -> Report:
    """Ends the tree of each target: `signal`, up to `grace` seconds, SIGKILL, up to `kill_wait` seconds.

    A target that has gone is no error. One that must not be signalled (the caller, an ancestor, PID 1)
    raises ValueError before anything is.
    """
    policy = Policy(
        grace=grace,
        kill_wait=kill_wait,
        signal=signal,
        force=force,
        leader_first=leader_first,
        all_at_once=all_at_once,
        launchers=launchers,
    )
    roots, hidden = [], []
    for target in one_or_many(targets):
        try:
            roots.append(resolve(target))
        except PermissionError as error:
            hidden.append(Entry("?", target if isinstance(target, int) else None, error.strerror or ""))
    present = [root for root in roots if root]
    refuse_untouchable(present)
    job = Job.of_processes(present, Sparing(Protection().including(one_or_many(protect))))
    report = Ladder(job, policy).run()
    report.abandoned += hidden
    warn_of_abandoned(report)
    return report
