"""Everything that a sweep asks of a file system, which may be a hung one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence

from .. import _native
from .._deadline import Deadline, relay
from .._remove import LEAST_TIME, NO_ANSWER, remove_all
from . import globs
from .presets import PRECIOUS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias, TypeVar

    T = TypeVar("T")
    Facts: TypeAlias = dict[str, Any]
    """The fields of a `Survey`, or "problem"."""

_LOCAL = frozenset(
    ("btrfs", "devtmpfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "rootfs", "tmpfs", "xfs", "zfs")
)
_FIELDS = ("uid", "mode", "inode", "modified", "changed", "bound", "precious", "files")


def survey(wanted: Sequence[str], seconds: float) -> tuple[dict[str, list[str] | None], dict[str, Facts]]:
    """The matches of each glob (None if there was no answer), and the facts about each match."""
    folders = [globs.fixed_part(glob) for glob in wanted]
    try:
        return _at_safe_distance(folders, _survey, list(wanted), max(seconds, LEAST_TIME))
    except OSError:
        return dict.fromkeys(wanted), {}


def remove(paths: Sequence[tuple[str, int]], seconds: float) -> list[str | None]:
    """Takes paths with their inodes. Returns why not, or None, for each."""
    try:
        return _at_safe_distance(
            [path for path, _ in paths], remove_all, list(paths), max(seconds, LEAST_TIME)
        )
    except OSError as error:
        return [str(error)] * len(paths)


def _at_safe_distance(
    folders: list[str], function: Callable[[Any, float], T], items: object, seconds: float
) -> T:
    """Local disks are worth no process of their own."""
    with open("/proc/self/mountinfo", "rb") as table:
        mounts = [(line.split()[4], line.partition(b" - ")[2].split()[0].decode()) for line in table]
    points = [
        re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), at)
        for at, kind in mounts
        if kind not in _LOCAL
    ]
    remote = [os.fsdecode(point).rstrip("/") + "/" for point in points]
    if not any(
        f"{folder}/".startswith(point) or point.startswith(f"{folder}/")
        for folder in folders
        for point in remote
    ):
        return function(items, seconds)
    from .isolated import call

    return call(function, items, seconds, seconds=seconds + LEAST_TIME)


def _survey(wanted: list[str], seconds: float) -> tuple[dict[str, list[str] | None], dict[str, Facts]]:
    deadline = Deadline(seconds)
    expanded = relay("glob", wanted, globs.expand, Deadline(seconds / 2))
    paths = sorted({path for matches in expanded.values() for path in matches})
    precious = _native.Patterns([PRECIOUS] if paths else [])
    surveyed = relay("survey", paths, lambda path: _facts(path, precious, deadline), deadline)
    facts = {path: surveyed.get(at, {"problem": NO_ANSWER}) for at, path in enumerate(paths)}
    _add_sockets({path: found for path, found in facts.items() if found.get("bound")})
    return {glob: expanded.get(at) for at, glob in enumerate(wanted)}, {p: f for p, f in facts.items() if f}


def _facts(path: str, precious: _native.Patterns, deadline: Deadline) -> Facts:
    try:
        found = _native.survey(path, precious, deadline.left)
    except FileNotFoundError:
        return {}
    except OSError as error:
        return {"problem": error.strerror}
    if not path.startswith(("/tmp/", "/dev/shm/")) and _holds_home(path, found.uid):
        return {"problem": "it is its owner's home"}
    return {field: getattr(found, field) for field in _FIELDS}


def _holds_home(path: str, uid: int) -> bool:
    import pwd

    try:
        return f"{os.path.realpath(pwd.getpwuid(uid).pw_dir)}/".startswith(f"{path}/")
    except KeyError:
        return False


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
