"""The folders that are never removed, nor emptied wholesale: shared ones, and homes."""

from __future__ import annotations

import os

from .calls import within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

SCRATCH = ("/tmp/", "/dev/shm/")
_SHARED = ("/dev/shm", "/run/shm", "/var/tmp")
"""Besides every folder at the top."""
_CHECK_TIME = 10.0


def names_in(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def landmark(names: Sequence[str], fits: Callable[[str, str], bool] = str.__eq__) -> str | None:
    """The folder that `names` lead to, if it is or holds a landmark. `fits` compares a name with one of them."""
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


def checked_path(path: str | os.PathLike[str]) -> str:
    """An absolute path with no symlink before its last name. Raises TimeoutError on a hung file system."""
    text = os.fsdecode(path)
    return within(_CHECK_TIME, f"the file system of {text}", lambda: _checked(text))


def _checked(text: str) -> str:
    folder, name = os.path.split(text.rstrip("/"))
    unnamed = name in ("", ".", "..")
    plain = os.path.realpath(text) if unnamed else os.path.join(os.path.realpath(folder), name)
    if not text or landmark(names_in(plain)) or holds_a_home(plain):
        raise ValueError(f"refusing to remove {text!r}: it is empty, a home or a shared folder")
    return plain
