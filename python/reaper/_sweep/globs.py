"""Globs: which are refused, and what the others match."""

from __future__ import annotations

import errno
import os
import re
from fnmatch import fnmatchcase, translate

from .._base.paths import SCRATCH, holds_a_home, names_in, shared_or_home

_MOST_NAMES = 256


def _is_wild(name: str) -> bool:
    return any(character in name for character in "*?[")


def _is_vague(name: str) -> bool:
    """Whether it matches names without saying anything about them, as `*`, `.*` and `[a-z]*` do."""
    return _is_wild(name) and not any(map(str.isalnum, re.sub(r"\[[!^]?.[^\]]*\]", "", name)))


def _stem(names: list[str]) -> list[str]:
    """What a glob names all of."""
    return _stem(names[:-1]) if names and _is_vague(names[-1]) else names


def checked_glob(glob: str) -> str:
    """Refuses what an unset shell variable makes of a glob. Returns the others in plain form."""
    full = os.path.expanduser(glob)
    names = names_in(full)
    if not full.startswith("/"):
        raise ValueError(f"refusing the path {glob!r}: it is not absolute; is a shell variable unset?")
    if ".." in names or "**" in names or "\0" in full or len(names) > _MOST_NAMES:
        raise ValueError(f"refusing the path {glob!r}: it has .., **, a NUL or over {_MOST_NAMES} parts")
    if folder := shared_or_home(_stem(names), fnmatchcase):
        raise ValueError(f"refusing the path {glob!r}: it names all of {folder}; is a shell variable unset?")
    return "/" + "/".join(names) + ("/" if full.endswith("/") else "")


def fixed_part(glob: str) -> str:
    """The folder that all matches lie under."""
    names = names_in(glob)[:-1]
    return "/" + "/".join(names[: next((at for at, name in enumerate(names) if _is_wild(name)), len(names))])


class Listings(dict[str, list[str]]):
    """Each folder is listed once, however many globs look into it."""

    def __missing__(self, folder: str) -> list[str]:
        return self.setdefault(folder, os.listdir(folder))


def expand(glob: str, trusted: str, listings: Listings) -> list[str]:
    """Symlinks are followed only in `trusted`, the start of the glob. A final slash asks for folders."""
    names, depth = names_in(glob), len(names_in(trusted))
    paths = [os.path.realpath(trusted)]
    if paths[0] != trusted:
        checked_glob(os.path.join(paths[0], *names[depth:]))
    for reached in range(depth, len(names) + 1):
        names_all = trusted != "/" and reached == len(_stem(names))
        if names_all and (home := next(filter(holds_a_home, paths), None)):
            raise ValueError(f"refusing the path {glob!r}: it names all of {home}, which is or holds a home")
        if reached < len(names):
            paths = [
                os.path.join(path, entry)
                for path in paths
                for entry in _matches(path, names[reached], listings)
            ]
    if glob.endswith("/"):
        paths = [path for path in paths if not os.path.islink(path) and os.path.isdir(path)]
    home = os.path.normpath(os.path.expanduser("~"))
    may_be_shared = {path for path in paths if not path.startswith(SCRATCH) or home.startswith(path)}
    return sorted(path for path in paths if path not in may_be_shared or not shared_or_home(names_in(path)))


def _matches(folder: str, name: str, listings: Listings) -> list[str]:
    try:
        if os.path.islink(folder):
            return []
        if not _is_wild(name):
            return [name] if os.path.lexists(os.path.join(folder, name)) else []
        entries = listings[folder]
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG):
            return []
        raise
    return [
        entry
        for entry in filter(re.compile(translate(name)).match, entries)
        if entry[0] != "." or name[0] == "."
    ]
