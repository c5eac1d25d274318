"""Why a process is spared. The rules that every ladder follows are here, and a sweep adds its own to them."""

from __future__ import annotations

from .. import _native
from .._base.log import label
from .._base.process import ParentCache, caller, lookup, resolve
from .._native import Patterns, Process, identity_of, mark_of
from . import programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Protocol

    from .records import MarkRecord

    class JobSoFar(Protocol):
        """What the rules ask of the job that a process was found by."""

        spared: dict[Process, Reason]

        def includes(self, process: Process) -> bool: ...
        def has_mark(self, mark: int | None) -> bool: ...
        def record_of(self, mark: int | None) -> MarkRecord | None: ...


MULTIPLEXER_VARIABLES = ("TMUX", "STY")


class Reason:
    """Why a process is spared, or a path kept."""

    def __init__(self, text: str) -> None:
        self.text = text


class Hint(Reason):
    """It names the flag that would take the process."""


class Doubt(Reason):
    """Something could not be established, so the outcome must not be reported as clean."""


class Protection:
    """The processes and patterns that the user has said must never be signalled."""

    def __init__(self, processes: Iterable[Process] = (), patterns: Sequence[str] = ()) -> None:
        self.processes = frozenset(processes)
        self.patterns = tuple(patterns)
        self.compiled = Patterns(patterns)

    def including(self, targets: Sequence[object]) -> Protection:
        """With more processes and patterns, and without the processes that have gone."""
        processes = [*self.processes, *(resolve(target) for target in targets if not isinstance(target, str))]
        patterns = dict.fromkeys([*self.patterns, *(target for target in targets if isinstance(target, str))])
        return Protection(
            [process for process in processes if process and process.is_alive()], list(patterns)
        )


class Sparing:
    """The rules for one job. `owner` stands in for the caller when a guardian acts for it."""

    protected_word = "protected"

    def __init__(self, protection: Protection | None = None, owner: Process | None = None) -> None:
        self.protection = protection or Protection()
        self.owner = owner or caller()
        self.parents = ParentCache()
        self.judges_all = bool(self.protection.patterns)
        """Whether any process may be spared, and not only one of `programs.NOTABLE`."""
        self._protectors: dict[Process, Process | None] = {}

    def forget(self) -> None:
        """Called before each look at the job, as parents may have died since the last."""
        self.parents = ParentCache()
        self._protectors.clear()

    def of_roots(self, roots: Sequence[Process]) -> dict[Process, Reason]:
        """For processes that the caller has named. Only protection overrides that."""
        if not (self.protection.processes or self.protection.patterns):
            return {}
        self._find_protectors(roots)
        return {root: reason for root in roots if (reason := self._protected(root))}

    def of_found(self, processes: Sequence[Process], job: JobSoFar) -> dict[Process, Reason]:
        """For processes that were reached from a member, or by a mark, a session or a group."""
        spared = self.of_roots(processes)
        spared |= {it: reason for it in processes if it not in spared and (reason := self.always(it))}
        orphans = [it for it in processes if it not in spared and not self._is_child_of_member(it, job)]
        known = job.spared | spared if orphans else {}
        spared |= {it: reason for it in orphans if (reason := self._in_spared_session(it, job, known))}
        return spared | _from_multiplexers([it for it in orphans if it not in spared], job, known)

    def always(self, process: Process) -> Reason | None:
        """Whatever it was found by."""
        if programs.is_tracker_of(self.owner, process):
            return Reason("the caller's resource tracker")
        kind = programs.service(process)
        return Reason(kind) if kind else None

    def matches_protection(self, process: Process, *, is_above_caller: bool) -> bool:
        """What is above the caller is above all of its jobs, and so protects none."""
        protection = self.protection
        return not is_above_caller and (
            process in protection.processes or bool(protection.compiled.matching(process))
        )

    def _protected(self, process: Process) -> Reason | None:
        protector, word = self._protectors[process], self.protected_word
        return protector and Reason(
            word if protector == process else f"under {label(protector)}, which is {word}"
        )

    def _find_protectors(self, processes: Sequence[Process]) -> None:
        """Protecting a process covers its subtree."""
        new = self.parents.with_ancestors(processes, without=self._protectors)
        above_caller = set(self.parents.with_ancestors([self.owner]))
        if self.protection.patterns:
            _native.load_cmdlines(new)
        for process in new:
            parent = self.parents.parent(process)
            matches = self.matches_protection(process, is_above_caller=process in above_caller)
            self._protectors[process] = process if matches else parent and self._protectors.get(parent)

    def _is_child_of_member(self, process: Process, job: JobSoFar) -> bool:
        parent = self.parents.parent(process)
        return parent is not None and job.includes(parent)

    def _in_spared_session(
        self, orphan: Process, job: JobSoFar, spared: dict[Process, Reason]
    ) -> Reason | None:
        """A session that was started under a service or a protected process, itself born in this job."""
        leader = lookup(orphan.sid) if orphan.sid != self.owner.sid else None
        if not leader or job.includes(leader):
            return None
        for each in self.parents.with_ancestors([leader], without=self.parents.with_ancestors([self.owner])):
            special = programs.service(each) or self.matches_protection(each, is_above_caller=False)
            born_here = special and job.has_mark(mark_of(each)) and not job.includes(each)
            if born_here or each in spared or each in self.protection.processes:
                return Reason("started under a process that is spared")
        return None


def _from_multiplexers(
    orphans: Sequence[Process], job: JobSoFar, spared: dict[Process, Reason]
) -> dict[Process, Reason]:
    """A multiplexer that the job started hands the job's mark to whatever is typed into it later.

    Such work may have left its window by now, but still names the multiplexer in its environment.
    """
    servers = [
        it
        for it, reason in spared.items()
        if reason.text == programs.MULTIPLEXER and job.has_mark(mark_of(it))
    ]
    records = {it: record for it in orphans if (record := job.record_of(mark_of(it)))}
    orphans = [it for it, record in records.items() if not record.root or record.root[0] != it.sid]
    reasons: dict[Process, Reason] = {}
    for orphan, values in zip(orphans, _variables(orphans), strict=True):
        older = (it for it in servers if identity_of(it)[1] <= identity_of(orphan)[1])
        if values is None and (server := next(older, None)):
            reasons[orphan] = Doubt(f"its environment is gone, so it may be later work from {label(server)}")
        elif any(_is_another_multiplexer(it, records[orphan], job) for it in values or () if it):
            reasons[orphan] = Reason("started from a terminal multiplexer")
    return reasons


def _variables(processes: Sequence[Process]) -> list[list[str | None] | None]:
    try:
        return _native.variables(processes, MULTIPLEXER_VARIABLES) if processes else []
    except OSError:  # With no thread to be had, the ladder must still run.
        return [None] * len(processes)


def _is_another_multiplexer(value: str, record: MarkRecord, job: JobSoFar) -> bool:
    if server := server_of(value):
        return job.has_mark(mark_of(server)) and not job.includes(server)
    return record.multiplexers is not None and value not in record.multiplexers


def server_of(value: str) -> Process | None:
    """The living multiplexer that TMUX names, as SOCKET,PID,SESSION, or STY, as PID.NAME."""
    pid = value.split(",")[-2] if "," in value else value.partition(".")[0]
    server = lookup(int(pid)) if pid.isdecimal() and len(pid) < 9 else None
    return server if server and programs.service(server) == programs.MULTIPLEXER else None
