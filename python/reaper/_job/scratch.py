"""Removes the paths that a Reaper was given, as far as they are still its own.

A path is an identity, like a pid. The next run may have made a folder of the same name, or have claimed
the very same one, and then it is that run's.
"""

from __future__ import annotations

from .._base.log import info, warn
from .._base.paths import identify_all, remove_all
from .._base.process import is_running
from .._base.report import Entry, Report
from .._native import NO_ANSWER, Extent
from . import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from .records import ReaperRecord


def claimed_paths(uid: int, finishing: Collection[str]) -> set[str]:
    """The paths of a user's live Reapers but those `finishing`, and the folders above them."""
    claimed = set()
    for record in records.load_reapers(uid, "reaper-")[0]:
        if record.id not in finishing and not record.closing and is_running(record.owner):
            for path in record.paths:
                while path and path not in claimed:
                    claimed.add(path)
                    path = path.rpartition("/")[0]
    return claimed


def note_identities(reapers: Collection[ReaperRecord], last_alive: float) -> None:
    """For the paths that have none yet. Where births are not kept, a path's age is lost once it is written to."""
    for record in reapers:
        unseen = [path for path, identity in record.paths.items() if not identity]
        for path, found in identify_all(unseen, 0).items() if unseen else ():
            record.paths[path] = found[0] if found and found[1] <= last_alive else None


def own_paths(
    record: ReaperRecord, last_alive: float, claimed: set[str]
) -> tuple[dict[str, int], dict[str, str]]:
    """The paths to remove, with their inodes, and those to keep, with the reasons. The others have gone.

    A path that was never seen to exist is the Reaper's if it was made by `last_alive`.
    """
    found = identify_all(list(record.paths), record.policy.kill_wait)
    inodes, kept = {}, {}
    for path, recorded in record.paths.items():
        if path not in found:
            kept[path] = NO_ANSWER
        elif now := found[path]:
            identity, born = now
            if identity != recorded if recorded else born > last_alive:
                kept[path] = "it was made after its Reaper had last seen it"
            elif path in claimed:
                kept[path] = "a live Reaper has claimed it"
            else:
                inodes[path] = identity[1]
    return inodes, kept


def remove_own(record: ReaperRecord, last_alive: float, claimed: set[str], report: Report) -> None:
    inodes, kept = own_paths(record, last_alive, claimed)
    failed = remove_all(inodes, Extent.EVERYTHING, record.policy.kill_wait) | {
        p: why for p, why in kept.items() if why == NO_ANSWER
    }
    for path in record.paths:
        if path in failed:
            report.errors.append(Entry(path, None, f"not removed: {failed[path]}"))
            warn(str(report.errors[-1]))
        elif path in kept:
            info(f"kept {path}: {kept[path]}")
        else:
            report.removed.append(path)
