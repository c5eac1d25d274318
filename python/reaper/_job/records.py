"""Records: what a Reaper has written down, so that its work can be finished without it.

There is one for each Reaper and one for each mark. docs/formats.md gives their format. Each is a file
of the user's own, and the guardian keeps a copy in memory. A file is only appended to or replaced
whole, so a reader never sees half an update, whenever the writer is killed.
"""

from __future__ import annotations

import os
import stat

from .._native import LAST_MARK, Patterns
from .policy import Policy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any, TypeAlias

    from .._base.paths import PathIdentity
    from .._base.process import Identity

    Fields: TypeAlias = dict[str, Any]
    """A record's keys and values, as JSON has them."""

VERSION = 1
_HOMES = ("/tmp", "/dev/shm")  # The second serves where the first is read-only, full or squatted.
_PREFIX = ".reaper-"
_GROWING = ("paths", "identities", "protected", "patterns")
_LARGEST = 64 << 20


class MarkRecord:
    """What a mark stands for. Making one from unsound fields raises an error of `UNSOUND`."""

    def __init__(self, mark: int, uid: int, fields: Fields) -> None:
        self.mark = mark
        self.uid = uid
        """Whose record it is. It is believed only about that user's processes."""
        self.owner = _identity(fields["owner"])
        self.reaper = str(fields.get("reaper"))
        self.enclosing: int | None = fields.get("enclosing")
        self.root = _optional_identity(fields.get("root"))
        """The process that it was issued for."""
        self.spawned = fields.get("spawned") is True
        """The job descends from the owner, so its orphans go to the owner's ancestors."""
        self.multiplexers = _texts(fields["multiplexers"]) if "multiplexers" in fields else None
        """The values of TMUX and STY that the job began with, if they are known."""
        if not isinstance(self.enclosing, int | None) or not 0 <= mark <= LAST_MARK:
            raise ValueError("not a mark")


class ReaperRecord:
    """What a Reaper would do at its shutdown. Making one from unsound fields raises an error of `UNSOUND`."""

    def __init__(self, reaper: str, uid: int, fields: Fields) -> None:
        self.id = reaper
        self.uid = uid
        self.owner = _identity(fields["owner"])
        self.guardian = _optional_identity(fields.get("guardian"))
        self.forkserver = _optional_identity(fields.get("forkserver"))
        """The owner's. It carries a mark for its later workers to inherit, but is not to be stopped."""
        self.policy = Policy(**fields["policy"])
        self.protected = list(map(_identity, fields["protected"]))
        self.patterns = _texts(fields["patterns"])
        Patterns(self.patterns)
        self.paths: dict[str, PathIdentity | None] = dict.fromkeys(_texts(fields["paths"]))
        """Those to remove, each with its identity if it has been seen to exist."""
        for path, *numbers in fields["identities"]:  # A path alone was given again when it had gone.
            if path in self.paths:
                self.paths[path] = (numbers[0], numbers[1], numbers[2]) if numbers else None
        self.closing = fields.get("closing") is True
        """It has come to the removal of its paths, and no longer keeps others from removing them."""
        self.marks: list[MarkRecord] = []
        self.last_written = 0.0
        """The latest time at which its files show the owner alive."""


UNSOUND = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


def _identity(value: Any) -> Identity:
    pid, start = value
    if type(pid) is not int or type(start) is not int or not (0 <= pid < 1 << 31 and 0 <= start < 1 << 64):
        raise ValueError("not a process")
    return pid, start


def _optional_identity(value: Any) -> Identity | None:
    return None if value is None else _identity(value)


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list) or b"\0" in os.fsencode("".join(value)):
        raise ValueError("not a list of texts")
    return value


def line(fields: Fields) -> bytes:
    import json

    return json.dumps(fields).encode() + b"\n"


def _merge(text: bytes) -> Fields:
    """What the lines say together. What follows the last newline is still being written."""
    import json

    merged: Fields = {name: [] for name in _GROWING}
    for fields in json.loads(b"[%b]" % b",".join(text.split(b"\n")[:-1])):
        for name, value in fields.items():
            if name in _GROWING and isinstance(value, list):
                merged[name] += value
            else:
                merged[name] = value
    if merged.get("version") != VERSION:
        raise ValueError("not of a known version")
    return merged


def assemble(texts: Mapping[str, bytes], uid: int) -> tuple[list[ReaperRecord], list[str]]:
    """Takes records by name. Returns the Reapers of this PID namespace, and the names of damaged records."""
    reapers, marks, damaged, here = {}, [], [], place()
    for name, text in texts.items():
        kind, _, number = name.partition("-")
        try:
            if kind == "mark" and b"\n" in text:
                marks.append(MarkRecord(int(number), uid, _merge(text)))
            elif kind == "reaper" and b"\n" in text and (fields := _merge(text))["place"] == here:
                reapers[number] = ReaperRecord(number, uid, fields)
        except UNSOUND:
            damaged.append(name)
    for mark in marks:
        if mark.reaper in reapers:
            reapers[mark.reaper].marks.append(mark)
    return list(reapers.values()), damaged


def place() -> list[str]:
    """The boot and the PID namespace, outside which a recorded identity means nothing."""
    with open("/proc/sys/kernel/random/boot_id") as boot:
        return [boot.read().strip(), os.readlink("/proc/self/ns/pid")]


def mark_name(mark: int) -> str:
    return f"mark-{mark}"


def reaper_name(reaper: str) -> str:
    return f"reaper-{reaper}"


def _is_private(folder: str, uid: int) -> bool:
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == uid and not status.st_mode & 0o022


def _folders(uid: int) -> list[str]:
    return [folder for home in _HOMES if _is_private(folder := f"{home}/{_PREFIX}{uid}", uid)]


def users() -> set[int]:
    """Everybody who has a folder of records."""
    names = [name for home in _HOMES if os.path.isdir(home) for name in os.listdir(home)]
    uids = [name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)]
    return {int(uid) for uid in uids if uid.isdecimal()}


def write(name: str, text: bytes, *, replace: bool = False) -> str:
    """Makes a record of the caller's, and returns its path."""
    uid, problem = os.geteuid(), OSError()
    for home in _HOMES:
        folder = f"{home}/{_PREFIX}{uid}"
        try:
            if not os.path.lexists(folder):
                os.makedirs(folder, 0o700, exist_ok=True)
            if not _is_private(folder, uid):
                raise PermissionError(f"{folder} is not a private folder of user {uid}")
            path = f"{folder}/{name}"
            append(f"{folder}/draft-{name}" if replace else path, text, os.O_CREAT | os.O_TRUNC)
            if replace:
                os.replace(f"{folder}/draft-{name}", path)
            return path
        except OSError as error:
            problem = error
    raise problem


def append(path: str, text: bytes, flags: int = 0) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | flags, 0o600), "wb") as file:
        file.write(text)


def delete(names: Iterable[str], uid: int) -> None:
    folders = _folders(uid)
    for path in (f"{folder}/{name}" for name in names for folder in folders):
        try:
            os.unlink(path)
        except OSError:
            pass


def delete_reaper(record: ReaperRecord) -> None:
    delete([*(mark_name(each.mark) for each in record.marks), reaper_name(record.id)], record.uid)


def _read(path: str) -> tuple[bytes, float]:
    """Its text, which is empty if it cannot be read, and when it was written."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            return file.read(min(status.st_size, _LARGEST)) or b"", status.st_mtime
    except OSError:
        return b"", 0


def load_mark(mark: int, uid: int) -> MarkRecord | None:
    for folder in _folders(uid):
        try:
            return MarkRecord(mark, uid, _merge(_read(f"{folder}/{mark_name(mark)}")[0]))
        except UNSOUND:
            pass
    return None


def load_reapers(uid: int, kind: str = "") -> tuple[list[ReaperRecord], list[str]]:
    """`assemble`s a user's files, or only those whose names start with `kind`."""
    texts, written = {}, {}
    for folder in _folders(uid):
        try:
            names = [name for name in os.listdir(folder) if name.startswith(kind)]
        except OSError:
            continue
        for name in names:
            texts[name], written[name] = _read(f"{folder}/{name}")
    reapers, damaged = assemble(texts, uid) if texts else ([], [])
    for record in reapers:
        names = [reaper_name(record.id), *(mark_name(each.mark) for each in record.marks)]
        record.last_written = max(written.get(name, 0) for name in names)
    return reapers, damaged
