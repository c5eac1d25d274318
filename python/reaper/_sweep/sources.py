"""The globs whose matches are candidates for removal, and where each comes from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from .._base.paths import SCRATCH
from . import presets
from .globs import checked_glob, fixed_part
from .request import Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._job.records import Record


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
        for glob in (*presets.paths_of(presets.PRESETS if request.is_bare else ()), *presets.ONLY_IF_HELD):
            found[glob] = Source("held by a process that is taken", known=True, if_held=True)
    for name in reversed(request.presets):
        found.update(dict.fromkeys(presets.paths_of([name]), Source(f"preset {name}", known=True)))
    for record in records:
        for path in record["paths"]:
            with suppress(ValueError):  # One user's unsound record must not stop everybody's sweep.
                glob = checked_glob(re.sub(r"[*?[]", r"[\g<0>]", path))
                found[glob] = Source("left by a Reaper that has died", uid=record["uid"])
    found.update({glob: Source(f"matches {glob}") for glob in request.globs})
    return found
