"""Which paths a sweep removes, and the rules for keeping the others.

It looks before the processes are stopped, to learn what they use, and again afterwards.
"""

from __future__ import annotations

import time

from .. import _native
from .._base.log import label
from .._base.paths import SCRATCH, names_in, shared_or_home
from .._base.report import Entry
from .._native import NO_ANSWER, Process, Use
from . import files
from .files import IN_USE, MAY_BE_MAPPED, UNUSED, Facts
from .globs import fixed_part
from .ipc import Owners, is_ipc
from .presets import ONLY_IF_HELD, PRESETS, Told

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from .audit import Audit
    from .files import FileId
    from .presets import Ipc
    from .report import SweepReport
    from .request import Request
    from .select import Node
    from .verdicts import Verdicts

_START_UP_TIME = 120.0
"""How long before its workers a launcher may have made its files."""


class Source:
    """Why a path is a candidate."""

    def __init__(
        self, reason: str, ipc: Ipc | None = None, *, if_theirs: bool = False, uid: int | None = None
    ) -> None:
        self.reason = reason
        self.ipc = ipc
        """It comes from a preset, so nobody has looked at what it matches."""
        self.if_theirs = if_theirs
        """It counts only if it can be tied to a process that is taken."""
        self.uid = uid
        """It counts only if it is this user's."""

    @property
    def strength(self) -> tuple[bool, bool, bool]:
        """Where several globs match a path, the one that asks least of it counts."""
        return not self.if_theirs, not self.ipc, isinstance(self.ipc, Told)

    @property
    def is_named(self) -> bool:
        """The caller has asked for this very path, and so is told if it stays."""
        return not self.ipc and self.uid is None


class _WholeUser(Source):
    """All of /dev/shm is looked at, so what is other users' is not worth a word."""


class Paths:
    """The candidates. Making it takes the first look, which may refuse a glob."""

    def __init__(self, request: Request, node: Node, verdicts: Verdicts | None) -> None:
        self._request = request
        self._node = node
        self._verdicts = verdicts
        self._taken: Collection[Process] = verdicts.taken if verdicts else ()
        self._unanswered: list[str] = []
        self._kept: dict[str, str] = {}
        self._doubted: set[str] = set()
        self._look(finished=True)
        self._held, self._shared = self._used_by_taken()

    def _globs(self) -> dict[str, Source]:
        request, frameworks = self._request, self._node.frameworks
        found: dict[str, Source] = {}
        if frameworks:
            # A sweep with no selector, and one of a single job, take only the files of the processes that they take.
            theirs = [
                ipc
                for it in (PRESETS if request.takes_leftovers else request.presets).values()
                for ipc in it.paths
            ]
            for ipc in (*theirs, *ONLY_IF_HELD) if self._taken else ():
                found[ipc.glob] = Source("left by a process that is taken", ipc, if_theirs=True)
            for name, preset in reversed(request.presets.items()) if not request.job else ():
                found |= {ipc.glob: Source(f"preset {name}", ipc) for ipc in preset.paths}
        if self._verdicts and self._verdicts.takes_whole_user:
            source = _WholeUser(f"user {request.uid} has no live Slurm job on this node", uid=request.uid)
            found |= {"/dev/shm/*": source, "/dev/shm/.*": source}
        found |= {glob: Source(f"matches {glob}") for glob in request.globs}
        return dict(sorted(found.items(), key=lambda item: item[1].strength))

    def _recorded(self) -> dict[str, tuple[int, int]]:
        """The paths that are still those of dead Reapers, each with its inode and its user."""
        from .._job import scratch

        reapers = self._verdicts.finished_reapers if self._verdicts else []
        found: dict[str, tuple[int, int]] = {}
        claimed = {
            uid: scratch.claimed_paths(uid, ()) for uid in {each.uid for each in reapers if each.paths}
        }
        for each in reapers:
            # A folder is often made just after it has been named.
            inodes, kept = scratch.own_paths(each, each.last_written + 1, claimed.get(each.uid, set()))
            self._kept |= kept
            found |= {
                path: (inode, each.uid)
                for path, inode in inodes.items()
                if not shared_or_home(names_in(path))
            }
        return found

    def _look(self, *, finished: bool) -> None:
        """A file system that hangs is not waited for a second time. Unless `finished`, dead Reapers keep their paths."""
        sources = {glob: source for glob, source in self._globs().items() if glob not in self._unanswered}
        # Symlinks are followed in what the user has typed before any wildcard, and in /tmp itself.
        trusted = {
            glob: _scratch_of(glob) if source.ipc else fixed_part(glob) for glob, source in sources.items()
        }
        recorded = self._recorded() if finished and self._verdicts and self._verdicts.finished_reapers else {}
        matches, self._facts = files.survey(trusted, list(recorded), self._request.policy.kill_wait)
        self._unanswered += [glob for glob, paths in matches.items() if paths is None]
        self._sources = {
            path: sources[glob]
            for glob, paths in matches.items()
            for path in paths or ()
            if path in self._facts
        }
        for path, (inode, uid) in recorded.items():
            facts = self._facts.get(path)
            if isinstance(facts, str) or (facts and facts.inode == inode):
                self._sources[path] = Source("left by a Reaper that has died", uid=uid)

    def _surveyed(self) -> dict[str, Facts]:
        return {path: facts for path in self._sources if isinstance(facts := self._facts[path], Facts)}

    def _used_by_taken(self) -> tuple[set[FileId], set[FileId]]:
        """The paths that the selected processes use, and the files that they have as shared memory."""
        pids = [process.pid for process in self._taken]
        in_use = {path: facts for path, facts in self._surveyed().items() if facts.usage != UNUSED}
        presets = {path: facts for path, facts in in_use.items() if self._sources[path].ipc}
        wanted = in_use if self._request.dry_run else presets
        if not pids or not wanted:
            return set(), set()
        held = {
            wanted[path].files[0]
            for path, process in _uses(wanted, Use.OPEN_OR_MAPPED, pids)[0]
            if process in self._taken
        }
        each_file = [
            (path, [id]) for path, facts in presets.items() if facts.files[0] in held for id in facts.files
        ]
        shared = _native.holders(each_file, Use.SHARED_MEMORY, pids=pids)[0] if each_file else []
        return held, {each_file[at][1][0] for at, process in shared if process in self._taken}

    def clear(self, report: SweepReport, audit: Audit, *, after_stop: bool) -> None:
        """Removes what is unused, or in a dry run says what would be."""
        if after_stop:
            self._look(finished=not report.abandoned)
        chosen = {path: facts for path in self._sources if (facts := self._if_wanted(path))}
        self._keep_for_owners(chosen)
        report.unreadable = self._keep_used(
            {path: it for path, it in chosen.items() if path not in self._kept}
        )
        chosen = {path: facts for path, facts in chosen.items() if path not in self._kept}
        report.selected_paths = [Entry(path, None, self._sources[path].reason) for path in chosen]
        report.errors += [Entry(glob, None, NO_ANSWER) for glob in self._unanswered]
        report.errors += [Entry(path, None, why) for path, why in self._kept.items() if why == NO_ANSWER]
        report.unjudged += [
            Entry(path, None, why) for path, why in self._kept.items() if path in self._doubted
        ]
        named = {path for path, source in self._sources.items() if source.is_named} - self._doubted
        report.hints += [
            Entry(path, None, why) for path, why in self._kept.items() if path in named and why != NO_ANSWER
        ]
        if not report.dry_run:
            failed = files.remove(
                {path: it.inode for path, it in chosen.items()}, self._request.policy.kill_wait
            )
            report.removed = [path for path in chosen if path not in failed]
            report.errors += [Entry(path, None, f"not removed: {why}") for path, why in failed.items()]
            self._kept |= failed
            for path in report.removed:
                audit.path(path, chosen[path].uid, self._sources[path].reason)
            if not report.abandoned:
                self._delete_records(set(report.removed))
        report.kept = [Entry(path, None, why) for path, why in self._kept.items()]

    def _keep(self, path: str, reason: str, *, doubt: bool = False) -> None:
        self._kept[path] = reason
        if doubt and reason != NO_ANSWER:
            self._doubted.add(path)

    def _if_wanted(self, path: str) -> Facts | None:
        """Its facts, unless it is no candidate after all or there is a plain reason to keep it."""
        facts, source, request = self._facts[path], self._sources[path], self._request
        if isinstance(facts, str):
            if not source.if_theirs and not isinstance(source, _WholeUser):
                self._keep(path, facts, doubt=not source.ipc)
        elif (isinstance(source, _WholeUser) and "/.reaper-" in path) or (
            source.if_theirs and not self._is_theirs(source, facts)
        ):
            pass
        elif any(uid not in (None, facts.uid) for uid in (request.uid, source.uid)):
            if not isinstance(source, _WholeUser):
                self._keep(path, f"it belongs to user {facts.uid}")
        elif facts.obstacle:
            self._keep(path, facts.obstacle, doubt=not source.ipc)
        elif source.ipc and not is_ipc(source.ipc, facts, self._shared):
            self._keep(path, "it may be data, as nothing shows that it is only for IPC; --path takes it")
        elif request.older_than is not None and time.time() - facts.modified < request.older_than:
            self._keep(path, "it is younger than --older-than")
        else:
            return facts
        return None

    def _is_theirs(self, source: Source, facts: Facts) -> bool:
        """A taken process was using it; or none would, and it is as young as one of its framework."""
        frameworks, ipc = self._node.frameworks, source.ipc
        if facts.files[0] in self._held:
            return True
        if not frameworks or not ipc or ipc.held:
            return False
        own = (
            it
            for it in self._taken
            if any(ipc in frameworks.presets[name].paths for name in frameworks.names.get(it, ()))
        )
        return any(it.uid == facts.uid and it.start_time - _START_UP_TIME <= facts.changed for it in own)

    def _keep_for_owners(self, chosen: dict[str, Facts]) -> None:
        of_presets = {path: ipc for path in chosen if (ipc := self._sources[path].ipc)}
        if not of_presets or not self._node.frameworks:
            return
        owners = Owners(self._node.frameworks, self._taken if self._request.dry_run else ())
        for path, ipc in of_presets.items():
            facts = chosen[path]
            held = facts.files[0] in self._held
            if owner := owners.of(ipc, facts, held=held):
                self._keep(path, f"it may belong to {label(owner)}")
            elif (
                (not ipc.held or facts.usage == MAY_BE_MAPPED)
                and not held
                and owners.may_be_out_of_sight(facts)
            ):
                self._keep(
                    path, "it is older than this container, outside which its owner may run", doubt=True
                )

    def _keep_used(self, chosen: dict[str, Facts]) -> int:
        """The kernel has answered for files and sockets. For the rest the processes are asked, last of all.

        A dry run asks them too, since it takes the selected ones as gone. Returns how many could not be asked.
        """
        dry_run = self._request.dry_run
        asked = {
            path: it for path, it in chosen.items() if it.usage != UNUSED and (dry_run or it.usage != IN_USE)
        }
        how = (
            Use.OPEN_OR_MAPPED if any(facts.usage >= MAY_BE_MAPPED for facts in asked.values()) else Use.OPEN
        )
        uses, unreadable, stuck = _uses(asked, how) if asked else ([], [], [])
        gone = self._taken if dry_run else ()
        users = {path: process for path, process in uses if process not in gone}
        unknown = next(
            (it for it in (*stuck, *(it for it in unreadable if it in self._taken)) if it not in gone), None
        )
        for path, facts in chosen.items():
            if path in users:
                self._keep(path, f"in use by {label(users[path])}")
            elif facts.usage == IN_USE and not (dry_run and facts.files[0] in self._held):
                self._keep(path, "in use: a process has it open, mapped or bound")
            elif unknown and facts.usage not in (UNUSED, IN_USE):
                self._keep(
                    path, f"the files of {label(unknown)}, which may be using it, cannot be read", doubt=True
                )
        return len({*unreadable, *stuck}.difference(gone))

    def _delete_records(self, removed: set[str]) -> None:
        """Those of dead Reapers that have nothing left to remove."""
        from .._job import records

        for each in self._verdicts.finished_reapers if self._verdicts else ():
            if all(
                path in removed or (path not in self._sources and self._kept.get(path) != NO_ANSWER)
                for path in each.paths
            ):
                records.delete_reaper(each)


def _scratch_of(glob: str) -> str:
    return next((folder.rstrip("/") for folder in SCRATCH if glob.startswith(folder)), None) or fixed_part(
        glob
    )


def _uses(
    wanted: dict[str, Facts], how: Use, pids: list[int] | None = None
) -> tuple[list[tuple[str, Process]], list[Process], list[Process]]:
    """Who uses which path, who may not be asked, and who is wedged."""
    paths = list(wanted)
    uses, unreadable, stuck = _native.holders([(path, wanted[path].files) for path in paths], how, pids=pids)
    return [(paths[at], process) for at, process in uses], unreadable, stuck
