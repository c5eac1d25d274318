"""Reads the settings files: /etc/reaper.toml for the site, then reaper.toml in the user's config folder."""

from __future__ import annotations

import os
import stat
import sys

from .._native import Patterns, exists_within
from .deadline import call_with_deadline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SITE = "/etc/reaper.toml"
_LARGEST = 256 << 10
_READ_TIME = 10.0
_PRESET_TEXTS = ("titles", "programs", "modules", "scripts", "variable")
_PRESET_LISTS = ("paths", "builds_on")


class Settings:
    """What the files say. The user's lists add to the site's, and a preset replaces one of the same name."""

    def __init__(self) -> None:
        self.exclude: list[str] = []
        self.launchers: list[str] = []
        self.exempt_users: list[str] = []
        self.presets: dict[str, tuple[str, dict[str, Any]]] = {}
        """Each with the file that it is from."""


def load() -> Settings:
    """Raises ValueError, naming the file and the key, or OSError."""
    home = os.environ.get("XDG_CONFIG_HOME", "")
    home = home if os.path.isabs(home) else os.path.join(os.environ.get("HOME", ""), ".config")
    settings = Settings()
    for path in (_SITE, os.path.join(home, "reaper.toml")):
        if os.path.isabs(path) and exists_within(path, _READ_TIME):
            try:
                _add(settings, path, _parse(path))
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
    return settings


def refuse_if_planted(path: str, status: os.stat_result, writers: int = stat.S_IWOTH) -> None:
    """Raises ValueError unless only the caller or root can have written the file. `writers` is a mode."""
    for each in (os.lstat(path), status):
        if each.st_uid not in (0, os.geteuid()):
            raise ValueError(f"it belongs to user {each.st_uid}, who could have planted it")
    if status.st_mode & writers:
        who = "any user" if status.st_mode & stat.S_IWOTH else "its group"
        raise ValueError(f"{who} can write to it; check it, then chmod go-w it")
    folder = os.stat(os.path.dirname(path))
    if folder.st_mode & stat.S_IWOTH and not folder.st_mode & stat.S_ISVTX:
        raise ValueError("any user can replace the files in its folder; check it, then chmod o-w the folder")
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")


def open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)


def _parse(path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    def read() -> bytes:
        with open(path, "rb", opener=open_without_waiting) as file:
            refuse_if_planted(path, os.fstat(file.fileno()), stat.S_IWGRP | stat.S_IWOTH)
            return file.read(_LARGEST + 1)

    content = call_with_deadline(_READ_TIME, f"the file system of {path}", read)
    if len(content) > _LARGEST:
        raise ValueError(f"it is larger than {_LARGEST >> 10} KiB")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as that") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _add(settings: Settings, path: str, table: dict[str, Any]) -> None:
    _check_keys("", table, ("exclude", "exempt_users", "launchers", "presets"))
    settings.exclude += _patterns("exclude", table)
    settings.launchers += _patterns("launchers", table)
    users = table.get("exempt_users", [])
    users = [str(each) if type(each) is int else each for each in users] if isinstance(users, list) else users
    settings.exempt_users += _texts("exempt_users", users)
    presets = table.get("presets", {})
    if not isinstance(presets, dict) or not all(isinstance(each, dict) for each in presets.values()):
        raise ValueError("presets: write each one under a line [presets.NAME]")
    for name, fields in presets.items():
        _check_keys(f"presets.{name}.", fields, (*_PRESET_TEXTS, *_PRESET_LISTS))
        lists = {key: _texts(f"presets.{name}.{key}", value) for key, value in fields.items()}
        settings.presets[name] = path, {k: v if k in _PRESET_LISTS else "|".join(v) for k, v in lists.items()}


def _check_keys(prefix: str, table: dict[str, Any], known: tuple[str, ...]) -> None:
    for key in table.keys() - known:
        place = "; a key for the whole file goes above the first [presets.NAME]" if prefix else ""
        raise ValueError(f"{prefix}{key}: there is no such key: choose from {', '.join(known)}{place}")


def _texts(key: str, value: object) -> list[str]:
    """One text stands for a list of one."""
    texts: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and each for each in texts):
        raise ValueError(f'{key}: expected a list of texts in quotes, such as ["a", "b"], not {value!r:.60}')
    return texts


def _patterns(key: str, table: dict[str, Any]) -> list[str]:
    patterns = _texts(key, table.get(key, []))
    try:
        Patterns(patterns)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
    return patterns
