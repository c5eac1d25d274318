"""Which paths may be given for removal at all, and the removal of a Reaper's own."""

from __future__ import annotations

import os

from . import _native
from ._deadline import Deadline, relay, within
from ._report import Entry, Report
from ._text import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

SCRATCH = ("/tmp/", "/dev/shm/")
_CHECK_TIME = 10.0
NO_ANSWER = "its file system did not finish in time"
LEAST_TIME = 2.0
"""What file operations are allowed even when `kill_wait` is shorter."""


def landmarks() -> set[str]:
    """The folders that are never removed, nor emptied wholesale: shared ones, and the caller's home."""
    shared = {"/", "/dev", "/dev/shm", "/home", "/root", "/run", "/run/shm", "/tmp", "/var", "/var/tmp"}
    home = os.path.normpath(os.path.expanduser("~"))
    return shared | {home} if os.path.isabs(home) else shared


def is_landmark(path: str) -> bool:
    """Also true of what contains one, of every folder at the top, and of everybody's home."""
    parent = os.path.dirname(path)
    return parent in ("/", "/home") or any(f"{mark}/".startswith(f"{path}/") for mark in landmarks())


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


def explain(error: OSError) -> str:
    return NO_ANSWER if isinstance(error, TimeoutError) else str(error.strerror)


def checked_path(path: str | os.PathLike[str]) -> str:
    """An absolute path with no symlink before its last name. Raises TimeoutError on a hung file system."""
    text = os.fsdecode(path)
    return within(_CHECK_TIME, f"the file system of {text}", lambda: _checked(text))


def _checked(text: str) -> str:
    folder, name = os.path.split(text.rstrip("/"))
    plain = (
        os.path.realpath(text) if name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)
    )
    if not text or is_landmark(plain) or holds_a_home(plain):
        raise ValueError(f"refusing to remove {text!r}: it is empty, a home or a shared folder")
    return plain


def remove_all(paths: Sequence[tuple[str, int | None]], seconds: float) -> list[str | None]:
    """Removes paths side by side, each only if it has the inode given. Returns why not, or None, for each."""
    deadline = Deadline(max(seconds, LEAST_TIME))

    def remove(target: tuple[str, int | None]) -> str | None:
        try:
            _native.remove(*target, deadline.left)
        except FileNotFoundError:
            pass
        except OSError as error:
            return explain(error)
        return None

    outcomes = relay("removal", paths, remove, deadline)
    return [outcomes.get(place, NO_ANSWER) for place in range(len(paths))]


def remove_after(paths: Sequence[str], seconds: float, report: Report) -> None:
    for path, problem in zip(paths, remove_all([(path, None) for path in paths], seconds), strict=True):
        if problem:
            report.errors.append(Entry(path, None, f"not removed: {problem}"))
            warn(str(report.errors[-1]))
        else:
            report.removed.append(path)
