"""Removes paths within a deadline, and knows which are never removed: shared folders, and homes."""

from __future__ import annotations

import os

from .. import _native
from .._native import NO_ANSWER, Extent
from .deadline import Deadline, call_with_deadline, map_with_deadline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import TypeAlias, TypeVar

    R = TypeVar("R")
    PathIdentity: TypeAlias = tuple[int, int, int]
    """A device, an inode, and what tells that inode from a later one of the same number."""

SCRATCH = ("/tmp/", "/dev/shm/")
_SHARED = ("/dev/shm", "/run/shm", "/var/tmp")
"""Besides every folder at the top."""
_CHECK_TIME = 10.0
LEAST_TIME = 2.0
"""What file operations are allowed even when `kill_wait` is shorter."""


def names_in(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def shared_or_home(names: Sequence[str], fits: Callable[[str, str], bool] = str.__eq__) -> str | None:
    """The folder that `names` lead to, if it is or holds one. `fits` compares a name with one of them."""
    own_home = os.path.normpath(os.path.expanduser("~"))
    for path in ("/" + "".join(names[:1]), "/home/" + "".join(names[1:2]), *_SHARED, own_home):
        start = names_in(path)[: len(names)]
        fitting = [name == given or fits(name, given) for name, given in zip(start, names, strict=False)]
        if path.startswith("/") and len(start) == len(names) and all(fitting):
            return "/" + "/".join(start)
    return None


def holds_a_home(path: str) -> bool:
    """Whether a folder is, or leads to, its owner's home or the caller's, under whatever name."""
    if path.startswith(SCRATCH) or os.path.islink(path) or not os.path.isdir(path):
        return False
    import pwd

    homes = [os.path.expanduser("~")]
    try:
        homes.append(pwd.getpwuid(os.stat(path).st_uid).pw_dir)
    except (KeyError, OSError):
        pass
    return any(f"{os.path.realpath(home)}/".startswith(f"{path}/") for home in homes if os.path.isabs(home))


def checked_path(path: str | os.PathLike[str]) -> tuple[str, PathIdentity | None]:
    """An absolute path with no symlink before its last name, and its identity if it exists.

    Raises TimeoutError on a hung file system.
    """
    text = os.fsdecode(path)

    def check() -> tuple[str, PathIdentity | None]:
        found = identify(plain := _checked(text))
        return plain, found[0] if found else None

    return call_with_deadline(_CHECK_TIME, f"the file system of {text}", check)


def _checked(text: str) -> str:
    folder, name = os.path.split(text.rstrip("/"))
    unnamed = name in ("", ".", "..")
    plain = os.path.realpath(text) if unnamed else os.path.join(os.path.realpath(folder), name)
    if not text or shared_or_home(names_in(plain)) or holds_a_home(plain):
        raise ValueError(f"refusing to remove {text!r}: it is empty, a home or a shared folder")
    return plain


def identify(path: str) -> tuple[PathIdentity, float] | None:
    """Its identity and the time of its birth, or None if it cannot be seen. It may block."""
    try:
        return _native.identify(path)
    except OSError:
        return None


def identify_all(paths: Sequence[str], seconds: float) -> dict[str, tuple[PathIdentity, float] | None]:
    """Leaves out those whose file system does not answer in time."""
    found = map_with_deadline("identify", paths, identify, Deadline(max(seconds, LEAST_TIME)))
    return {paths[place]: each for place, each in found.items()}


def by_folder(
    paths: Iterable[str], work: Callable[[str, list[str], float], list[R]], seconds: float
) -> dict[str, R | str]:
    """Calls `work` with each folder, its names and the time left, side by side. A failure gives its reason."""
    deadline = Deadline(max(seconds, LEAST_TIME))
    names: dict[str, list[str]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        names.setdefault(folder, []).append(name)

    def attempt(folder: str) -> list[R] | str | None:
        try:
            return work(folder or "/", names[folder], deadline.left)
        except FileNotFoundError:
            return None
        except OSError as error:
            return NO_ANSWER if isinstance(error, TimeoutError) else str(error.strerror)

    folders = list(names)
    if len(folders) == 1:  # The core keeps the deadline, and there is nobody to hold up.
        answers = {0: attempt(folders[0])}
    else:
        answers = map_with_deadline("files", folders, attempt, Deadline(deadline.left + 0.2))
    results: dict[str, R | str] = {}
    for at, folder in enumerate(folders):
        answer, inside = answers.get(at, NO_ANSWER), [f"{folder}/{name}" for name in names[folder]]
        results |= (
            dict.fromkeys(inside, answer)
            if isinstance(answer, str)
            else zip(inside, answer or (), strict=False)
        )
    return results


def remove_all(inodes: dict[str, int], extent: Extent, seconds: float) -> dict[str, str]:
    """Removes each path, if it still has its inode. Returns those that stay, and why."""

    def remove(folder: str, names: list[str], left: float) -> list[str | None]:
        return _native.remove(
            folder, [(name, inodes[os.path.join(folder, name)]) for name in names], extent, left
        )

    return {path: problem for path, problem in by_folder(inodes, remove, seconds).items() if problem}
