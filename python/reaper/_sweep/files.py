"""Everything that a sweep asks of a file system, which may be a hung one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from .. import _native
from .._base.calls import relay
from .._base.deadline import Deadline
from .._base.remove import LEAST_TIME, NO_ANSWER, explain, remove_all
from . import globs
from .presets import PRECIOUS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias, TypeVar

    T = TypeVar("T")
    Facts: TypeAlias = dict[str, Any]
    """The fields of a `Survey`, or only its "obstacle"."""

_LOCAL = b"btrfs devtmpfs ext2 ext3 ext4 f2fs overlay rootfs tmpfs xfs zfs".split()
_FIELDS = ("uid", "mode", "inode", "modified", "changed", "bytes", "bound", "precious", "obstacle", "files")


def survey(wanted: dict[str, str], seconds: float) -> tuple[dict[str, list[str] | None], dict[str, Facts]]:
    """Takes globs, each with its trusted start.

    Returns the matches of each (None if there was no answer), and the facts about each match.
    """
    try:
        return _at_safe_distance(list(map(globs.fixed_part, wanted)), _survey, wanted, seconds)
    except OSError:
        return dict.fromkeys(wanted), {}


def remove(paths: list[tuple[str, int]], seconds: float) -> list[str | None]:
    """Takes paths with their inodes. Returns why not, or None, for each."""
    try:
        return _at_safe_distance([path for path, _ in paths], remove_all, paths, seconds)
    except OSError as error:
        return [str(error)] * len(paths)


def _at_safe_distance(
    folders: list[str], work: Callable[[Any, float], T], items: object, seconds: float
) -> T:
    """Local disks are worth no process of their own."""
    seconds, remote = max(seconds, LEAST_TIME), _remote_mounts()
    if all(_stays_local(folder, remote) for folder in set(folders)):
        return work(items, seconds)
    from .isolated import call

    return call(work, items, seconds, seconds=seconds + LEAST_TIME)


def _remote_mounts() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        points = [line.split()[4] for line in table if line.partition(b" - ")[2].split()[0] not in _LOCAL]
    plain = [re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point) for point in points]
    return [os.fsdecode(point).rstrip("/") + "/" for point in plain]


def _stays_local(folder: str, remote: list[str]) -> bool:
    if any(f"{folder}/".startswith(point) or point.startswith(folder.rstrip("/") + "/") for point in remote):
        return False
    # From the top down, so that no symlink is followed in order to find one.
    return not any(os.path.islink(folder[: slash.start()]) for slash in re.finditer("/|$", folder))


def _survey(wanted: dict[str, str], seconds: float) -> tuple[dict[str, list[str] | None], dict[str, Facts]]:
    deadline = Deadline(seconds)
    expanded = relay("glob", list(wanted.items()), _expand, Deadline(seconds / 2))
    paths = sorted({path for matches in expanded.values() for path in matches or ()})
    precious = _native.Patterns([PRECIOUS] if paths else [])
    surveyed = relay("survey", paths, lambda path: _facts(path, precious, deadline), deadline)
    facts = {path: surveyed.get(at, {"obstacle": NO_ANSWER}) for at, path in enumerate(paths)}
    _add_sockets({path: found for path, found in facts.items() if found.get("bound")})
    return {glob: expanded.get(at) for at, glob in enumerate(wanted)}, {p: f for p, f in facts.items() if f}


def _expand(glob: tuple[str, str]) -> list[str] | None:
    try:
        return globs.expand(*glob)
    except OSError:
        return None


def _facts(path: str, precious: _native.Patterns, deadline: Deadline) -> Facts:
    try:
        found = _native.survey(path, precious, deadline.left)
    except FileNotFoundError:
        return {}
    except OSError as error:
        return {"obstacle": explain(error)}
    return {field: getattr(found, field) for field in _FIELDS}


def _add_sockets(bound: dict[str, Facts]) -> None:
    """A process holds a bound socket, not the file that names it. Adds those sockets to each path's files."""
    if not bound:
        return
    import socket

    with socket.socket(socket.AF_UNIX) as any_socket, open("/proc/net/unix", "rb") as table:
        device = os.fstat(any_socket.fileno()).st_dev
        rows = [os.fsdecode(line).rstrip("\n").split(None, 7) for line in table]
    for path, found in bound.items():
        inodes = [row[6] for row in rows if len(row) == 8 and f"{row[7]}/".startswith(f"{path}/")]
        found["files"] += [(device, int(inode)) for inode in inodes if inode.isdecimal()]
