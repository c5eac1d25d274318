"""Which files a sweep removes, and the rules for keeping the others."""

from __future__ import annotations

import re
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from .. import _native
from .._native import Patterns, Process
from .._remove import SCRATCH
from .._roles import is_tracker
from .._text import label
from . import files, presets
from .globs import checked_glob, fixed_part
from .reasons import Doubt
from .request import Request
from .suspects import framework_processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._records import Record
    from .files import Facts


class Source:
    """Why the matches of a glob are candidates."""

    def __init__(
        self, reason: str, *, known: bool = False, if_held: bool = False, uid: int | None = None
    ) -> None:
        self.reason = reason
        self.known = known
        """It comes from the presets' table, so the user has not looked at what it matches."""
        self.if_held = if_held
        self.uid = uid
        """It comes from this user's record."""

    def trusted_part(self, glob: str) -> str:
        """Where symlinks are followed: in what the user has just typed, and in /tmp itself."""
        if self.known:
            return next(folder for folder in SCRATCH if glob.startswith(folder)).rstrip("/")
        return fixed_part(glob) if self.uid is None else "/"


def sources(request: Request, records: Iterable[Record], *, reaping: bool) -> dict[str, Source]:
    found = {}
    if reaping and (request.is_bare or request.presets):
        every = (
            [path for name in presets.PRESETS for path in presets.paths_of(name)] if request.is_bare else []
        )
        for glob in (*every, *presets.ONLY_IF_HELD):
            found[glob] = Source("held by a process that is taken", known=True, if_held=True)
    for name in reversed(request.presets):
        found.update(dict.fromkeys(presets.paths_of(name), Source(f"preset {name}", known=True)))
    for record in records:
        for path in record["paths"]:
            with suppress(ValueError):  # One user's unsound record must not stop everybody's sweep.
                glob = checked_glob(re.sub(r"[*?[]", r"[\g<0>]", path))
                found[glob] = Source("left by a Reaper that has died", uid=record["uid"])
    found.update({glob: Source(f"matches {glob}") for glob in request.globs})
    return found


class Candidates:
    """What the globs match at one moment."""

    def __init__(self, request: Request, wanted: dict[str, Source]) -> None:
        self._request = request
        self._sources = wanted
        self._living: list[Process] = []
        globs = {glob: source.trusted_part(glob) for glob, source in wanted.items()}
        matches, self.facts = files.survey(globs, request.policy.kill_wait) if wanted else ({}, {})
        self.unanswered = [glob for glob, paths in matches.items() if paths is None]
        self._globs = {
            path: glob
            for glob, paths in matches.items()
            for path in paths or ()
            if path in self.facts
            and (glob not in presets.ONLY_SOCKETS or stat.S_ISSOCK(self.facts[path].get("mode", 0)))
        }

    def again(self, wanted: dict[str, Source]) -> Candidates:
        """Another look, which does not wait a second time for a file system that hangs."""
        fresh = Candidates(
            self._request, {glob: each for glob, each in wanted.items() if glob not in self.unanswered}
        )
        fresh.unanswered += self.unanswered
        return fresh

    def held_by(self, processes: Collection[Process]) -> set[tuple[str, int]]:
        """The paths that any of `processes` uses, with their inodes."""
        paths = [path for path in self._globs if not self._plain_objection(path)]
        return {(path, self.facts[path]["inode"]) for path in self._users(paths, processes)[0]}

    def judge(
        self, were_held: set[tuple[str, int]], selected: Collection[Process], *, dry_run: bool
    ) -> tuple[dict[str, str], dict[str, str], int]:
        """Returns the paths to remove and to keep, with reasons, and how many processes could not be asked.

        `were_held` is what the selected processes were using. A dry run takes those as gone.
        """
        held = {path for path, inode in were_held if self.facts.get(path, {}).get("inode") == inode}
        paths = [
            path for path, glob in self._globs.items() if path in held or not self._sources[glob].if_held
        ]
        kept = {path: reason for path in paths if (reason := self._plain_objection(path))}
        paths = [path for path in paths if path not in kept]
        if not paths:
            return {}, kept, 0
        self._living = [p for p in _native.scan(Patterns([])) if not (dry_run and p in selected)]
        users, unreadable = self._users(paths, self._living)
        unknown = next((process for process in unreadable if process in selected), None)
        for path in paths:
            if path in users:
                kept[path] = f"in use by {label(users[path])}"
            elif self.facts[path]["bound"] and not (dry_run and path in held):
                kept[path] = "a socket is bound to it"
            elif unknown:
                kept[path] = f"the files of {label(unknown)}, which is still there, cannot be read"
            elif owner := self._possible_owner(path, held=path in held):
                kept[path] = f"it may belong to {label(owner)}"
        taken = {path: self._sources[self._globs[path]].reason for path in paths if path not in kept}
        return taken, kept, len(unreadable)

    def _users(
        self, paths: list[str], processes: Collection[Process]
    ) -> tuple[dict[str, Process], set[Process]]:
        if not paths or not processes:
            return {}, set()
        uses, unreadable = _native.holders(
            list(processes), [(p, self.facts[p]["files"]) for p in paths], True
        )
        return {paths[place]: process for place, process in uses}, set(unreadable)

    def _plain_objection(self, path: str) -> str | None:
        facts: Facts = self.facts[path]
        source, request = self._sources[self._globs[path]], self._request
        if "uid" in facts and any(uid not in (None, facts["uid"]) for uid in (request.uid, source.uid)):
            return f"it belongs to user {facts['uid']}"
        if facts["obstacle"]:
            return str(facts["obstacle"]) if source.known else Doubt(facts["obstacle"])
        if source.known and facts["precious"]:
            return f"it may hold logs, caches or code ({facts['precious']}); --path takes it"
        if (
            source.known
            and not self._globs[path].startswith("/dev/shm/")
            and facts["bytes"] > presets.LARGEST_OUTSIDE_SHM
        ):
            return "it is too large to be only for IPC; --path takes it"
        if request.older_than is not None and time.time() - facts["modified"] < request.older_than:
            return "it is younger than --older-than"
        return None

    @cached_property
    def _frameworks(self) -> dict[Process, list[str]]:
        return framework_processes(self._living, list(presets.PRESETS))

    @cached_property
    def _other_owners(self) -> dict[str, list[Process]]:
        patterns = {glob: Patterns([pattern]) for glob, pattern in presets.MAY_BE_OWNED_BY.items()}
        return {glob: list(filter(each.matching, self._living)) for glob, each in patterns.items()}

    def _possible_owner(self, path: str, *, held: bool) -> Process | None:
        """A living process that may come back to a preset's path, although it does not hold it now."""
        glob, facts = self._globs[path], self.facts[path]
        if not self._sources[glob].known:
            return None
        suspects = [
            p for p, names in self._frameworks.items() if any(glob in presets.paths_of(n) for n in names)
        ]
        if named := re.match(presets.NAMES_ITS_OWNER, path):
            suspects += [process for process in self._living if process.pid == int(named[1])]
        if glob in presets.MAY_BE_OWNED_BY and not held:
            suspects += [p for p in self._other_owners[glob] if _since(p) <= facts["changed"]]
        return next((process for process in suspects if process.uid == facts["uid"]), None)


def _since(process: Process) -> float:
    """A tracker is started after the first file that it tracks, so its program's age counts."""
    return ((is_tracker(process) and process._parent()) or process).start_time
