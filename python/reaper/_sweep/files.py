"""Everything that a sweep asks of a file system, which may be a hung one.

A thread that is stuck in a FUSE file system keeps its whole process from exiting. So all but /tmp and
/dev/shm themselves, where a walk stops at any mount, is left to a process of its own.
"""

from __future__ import annotations

import os
import stat

from .. import _native
from .._base.deadline import Deadline, map_with_deadline
from .._base.paths import LEAST_TIME, SCRATCH, by_folder, remove_all
from .._base.ports import socket_device
from .._native import Extent
from . import globs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable
    from typing import Any, TypeAlias, TypeVar

    T = TypeVar("T")
    FileId: TypeAlias = tuple[int, int]

UNUSED, MAY_BE_OPEN, MAY_BE_MAPPED, IN_USE = range(4)
"""The kernel's answers: see src/files/usage.rs."""
_PATH_TIME = 50e-6
"""What each path adds to the time of a pass, so that a crowded folder is not taken for a hung one."""


class Facts:
    """What is at and under a path."""

    __slots__ = ("changed", "entries", "modified", "obstacle", "sockets", "uid", "usage")

    def __init__(
        self,
        uid: int,
        modified: float,
        changed: float,
        usage: int,
        obstacle: str | None,
        entries: list[tuple[str, int, FileId]],
    ) -> None:
        self.uid = uid
        self.modified = modified
        """The latest modification of anything in it."""
        self.changed = changed
        """Its own ctime."""
        self.usage = usage
        self.obstacle = obstacle
        """Why not all of it could be deleted."""
        self.entries = entries
        """The name, mode and id of all that is there, the path itself first."""
        self.sockets: list[FileId] = []
        """A process holds a bound socket, not the file that names it. These are the ones in it."""

    @property
    def inode(self) -> int:
        return self.entries[0][2][1]

    @property
    def files(self) -> list[FileId]:
        return [id for _, _, id in self.entries] + self.sockets


def survey(
    wanted: dict[str, str], paths: Collection[str], seconds: float
) -> tuple[dict[str, list[str] | None], dict[str, Facts | str]]:
    """Takes globs, each with its trusted start, and plain paths.

    Returns the matches of each glob (None if there was no answer), and the facts about each path that exists,
    or why there are none.
    """
    try:
        return _at_safe_distance(
            [*wanted.values(), *map(os.path.dirname, paths)], _survey, seconds, wanted, paths
        )
    except OSError:
        return dict.fromkeys(wanted), dict.fromkeys(paths, _native.NO_ANSWER)


def remove(inodes: dict[str, int], seconds: float) -> dict[str, str]:
    """Returns the paths that stay, and why."""
    try:
        return _at_safe_distance(
            map(os.path.dirname, inodes), _remove, seconds + _PATH_TIME * len(inodes), inodes
        )
    except OSError as error:
        return dict.fromkeys(inodes, str(error))


def _at_safe_distance(folders: Iterable[str], work: Callable[..., T], seconds: float, *arguments: Any) -> T:
    seconds = max(seconds, LEAST_TIME)
    if all(f"{folder}/" in SCRATCH for folder in set(folders)):
        return work(*arguments, seconds)
    from .isolated import call

    return call(work, *arguments, seconds, seconds=seconds + LEAST_TIME)


def _remove(inodes: dict[str, int], seconds: float) -> dict[str, str]:
    return remove_all(inodes, Extent.ONLY_UNUSED, seconds)


def _survey(
    wanted: dict[str, str], paths: Collection[str], seconds: float
) -> tuple[dict[str, list[str] | None], dict[str, Facts | str]]:
    deadline, listings = Deadline(seconds), globs.Listings()

    def expand(glob: str) -> list[str] | None:
        try:
            return globs.expand(glob, wanted[glob], listings)
        except OSError:
            return None

    expanded = map_with_deadline("glob", list(wanted), expand, Deadline(seconds / 2))
    everything = {*paths, *(path for matches in expanded.values() for path in matches or ())}
    facts: dict[str, Facts | str] = {}
    left = deadline.left + _PATH_TIME * len(everything)
    for path, answer in by_folder(sorted(everything), _native.survey, left).items() if everything else ():
        found, trouble = (None, answer) if isinstance(answer, str) else answer
        if found and found[-1]:
            facts[path] = Facts(*found)
        elif trouble:
            facts[path] = trouble
    _add_sockets({path: it for path, it in facts.items() if isinstance(it, Facts) and _has_bound_socket(it)})
    return {glob: expanded.get(at) for at, glob in enumerate(wanted)}, facts


def _has_bound_socket(facts: Facts) -> bool:
    return facts.usage == IN_USE and any(stat.S_ISSOCK(mode) for _, mode, _ in facts.entries)


def _add_sockets(bound: dict[str, Facts]) -> None:
    if not bound:
        return
    device = socket_device()
    with open("/proc/net/unix", "rb") as table:
        for row in (os.fsdecode(line).rstrip("\n").split(None, 7) for line in table):
            path = row[7] if len(row) == 8 and row[6].isdecimal() else ""
            while path:
                if path in bound:
                    bound[path].sockets.append((device, int(row[6])))
                path = path.rpartition("/")[0]
