"""Which files a sweep removes, and the rules for keeping the others."""

from __future__ import annotations

import stat
import time
from collections.abc import Collection

from .. import _native
from .._base.log import label
from .._native import Process
from . import files, presets
from .reasons import Doubt
from .request import Request
from .sources import Source


class Candidates:
    """What the globs match at one moment."""

    def __init__(self, request: Request, wanted: dict[str, Source]) -> None:
        self._request = request
        self._sources = wanted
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
        answering = {glob: source for glob, source in wanted.items() if glob not in self.unanswered}
        fresh = Candidates(self._request, answering)
        fresh.unanswered += self.unanswered
        return fresh

    def held_by(self, processes: Collection[Process]) -> set[tuple[str, int]]:
        """The paths that any of `processes` uses, with their inodes."""
        paths = [path for path in self._globs if not self._plain_objection(path)]
        uses = self._uses(paths, [process.pid for process in processes])[0] if paths and processes else []
        return {(path, self.facts[path]["inode"]) for path, process in uses if process in processes}

    def judge(
        self, were_held: set[tuple[str, int]], selected: Collection[Process], *, dry_run: bool
    ) -> tuple[dict[str, str], dict[str, str], int]:
        """Returns the paths to remove and to keep, with reasons, and how many processes could not be asked.

        `were_held` is what the selected processes were using. A dry run takes those as gone.
        """
        held = {path for path, inode in were_held if self.facts.get(path, {}).get("inode") == inode}
        paths = [path for path in self._globs if path in held or not self._source(path).if_held]
        kept = {path: reason for path in paths if (reason := self._plain_objection(path))}
        paths = [path for path in paths if path not in kept]
        if not paths:
            return {}, kept, 0
        gone = selected if dry_run else ()
        owners = self._possible_owners(paths, held, gone)
        uses, unreadable = self._uses(paths)  # Last, so that the deletion follows it closely.
        users = {path: process for path, process in uses if process not in gone}
        unreadable.difference_update(gone)
        unknown = next((process for process in unreadable if process in selected), None)
        for path in paths:
            if path in users:
                kept[path] = f"in use by {label(users[path])}"
            elif self.facts[path]["bound"] and not (dry_run and path in held):
                kept[path] = "a socket is bound to it"
            elif unknown:
                kept[path] = f"the files of {label(unknown)}, which is still there, cannot be read"
            elif owner := owners.get(path):
                kept[path] = f"it may belong to {label(owner)}"
        taken = {path: self._source(path).reason for path in paths if path not in kept}
        return taken, kept, len(unreadable)

    def _possible_owners(
        self, paths: list[str], held: set[str], gone: Collection[Process]
    ) -> dict[str, Process | None]:
        from .owners import Owners

        owners = Owners(gone)
        known = [path for path in paths if self._source(path).known]
        return {
            path: owners.of(path, self._globs[path], self.facts[path], held=path in held) for path in known
        }

    def _uses(
        self, paths: list[str], pids: list[int] | None = None
    ) -> tuple[list[tuple[str, Process]], set[Process]]:
        """Who uses which path, and who could not be asked."""
        wanted = [(path, self.facts[path]["files"]) for path in paths]
        uses, unreadable = _native.holders(wanted, mappings=True, pids=pids)
        return [(paths[place], process) for place, process in uses], set(unreadable)

    def _source(self, path: str) -> Source:
        return self._sources[self._globs[path]]

    def _plain_objection(self, path: str) -> str | None:
        facts = self.facts[path]
        source, request = self._source(path), self._request
        if "uid" in facts and any(uid not in (None, facts["uid"]) for uid in (request.uid, source.uid)):
            return f"it belongs to user {facts['uid']}"
        if facts["obstacle"]:
            return str(facts["obstacle"]) if source.known else Doubt(facts["obstacle"])
        if source.known and facts["precious"]:
            return f"it may hold logs, caches or code ({facts['precious']}); --path takes it"
        in_shm = self._globs[path].startswith("/dev/shm/")
        if source.known and not in_shm and facts["bytes"] > presets.LARGEST_OUTSIDE_SHM:
            return "it is too large to be only for IPC; --path takes it"
        if request.older_than is not None and time.time() - facts["modified"] < request.older_than:
            return "it is younger than --older-than"
        return None
