"""Globs: which are refused, and what the others match."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase

from .._remove import is_landmark, landmarks


def _is_wild(name: str) -> bool:
    return any(character in name for character in "*?[")


def _is_vague(name: str) -> bool:
    """Whether it matches names without saying anything about them, as `*`, `.*` and `[a-z]*` do."""
    return _is_wild(name) and not any(map(str.isalnum, re.sub(r"\[[!^]?.[^\]]*\]", "", name)))


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def checked_glob(glob: str) -> str:
    """Refuses what an unset shell variable makes of a glob. Returns the others in plain form."""
    full = os.path.expanduser(glob)
    names = _names(full)
    if not full.startswith("/"):
        raise ValueError(f"refusing the path {glob!r}: it is not absolute; is a shell variable unset?")
    if ".." in names or "**" in names or "\0" in full:
        raise ValueError(f"refusing the path {glob!r}: write it without .., ** or NUL")
    stem = list(names)
    while stem and _is_vague(stem[-1]):
        stem.pop()
    for landmark in (*landmarks(), "/home/" + "".join(stem[1:2]), "/" + "".join(stem[:1])):
        start = _names(landmark)[: len(stem)]
        if len(start) == len(stem) and all(
            a == b or fnmatchcase(a, b) for a, b in zip(start, stem, strict=True)
        ):
            raise ValueError(
                f"refusing the path {glob!r}: it names all of /{'/'.join(start)}; is a shell variable unset?"
            )
    return "/" + "/".join(names)


def fixed_part(glob: str) -> str:
    """The folder that all matches lie under."""
    names = _names(glob)[:-1]
    return "/" + "/".join(names[: next((at for at, name in enumerate(names) if _is_wild(name)), len(names))])


def expand(glob: str) -> list[str]:
    """Symlinks are followed in the fixed part, which the user wrote, and never where a wildcard led."""
    fixed = fixed_part(glob)
    names = _names(glob)[len(_names(fixed)) :]
    paths = [os.path.realpath(fixed)]
    if paths[0] != fixed:
        checked_glob(os.path.join(paths[0], *names))
    for name in names:
        paths = [os.path.join(folder, entry) for folder in paths for entry in _matches(folder, name)]
    return sorted(path for path in paths if not is_landmark(path))


def _matches(folder: str, name: str) -> list[str]:
    try:
        if os.path.islink(folder):
            return []
        if not _is_wild(name):
            return [name] if os.path.lexists(os.path.join(folder, name)) else []
        entries = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return [entry for entry in entries if fnmatchcase(entry, name) and (entry[0] != "." or name[0] == ".")]
