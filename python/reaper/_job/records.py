"""The small private files that say what a mark means. docs/formats.md gives their format.

There is one for each Reaper and one for each mark. They are only ever appended to, so a reader
never sees half an update, whenever the writer is killed.
"""

from __future__ import annotations

import os
import stat

from .._native import LAST_MARK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

    Record: TypeAlias = dict[str, Any]

VERSION = 1
_HOMES = ("/tmp", "/dev/shm")  # The second serves where the first is read-only, full or squatted.
_PREFIX = ".reaper-"
_GROWING = ("paths", "protected", "patterns")
_OPTIONAL_PROCESSES = ("root", "guardian", "forkserver")
_LARGEST = 16 << 20


def place() -> list[str]:
    """The boot and the PID namespace, outside which a recorded identity means nothing."""
    with open("/proc/sys/kernel/random/boot_id") as boot:
        return [boot.read().strip(), os.readlink("/proc/self/ns/pid")]


def _is_private(folder: str, uid: int) -> bool:
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == uid and not status.st_mode & 0o022


def folders(uid: int) -> list[str]:
    return [folder for home in _HOMES if _is_private(folder := f"{home}/{_PREFIX}{uid}", uid)]


def users() -> set[int]:
    """Everybody who has a folder of records."""
    names = [name for home in _HOMES if os.path.isdir(home) for name in os.listdir(home)]
    uids = [name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)]
    return {int(uid) for uid in uids if uid.isdecimal()}


def create(name: str, fields: Record) -> str:
    """Returns the path of the new record."""
    uid = os.geteuid()
    problem = OSError()
    for home in _HOMES:
        folder = f"{home}/{_PREFIX}{uid}"
        try:
            if not os.path.lexists(folder):
                os.makedirs(folder, 0o700, exist_ok=True)
            if not _is_private(folder, uid):
                raise PermissionError(f"{folder} is not a private folder of user {uid}")
            append(f"{folder}/{name}", {"version": VERSION, **fields}, os.O_CREAT | os.O_EXCL)
            return f"{folder}/{name}"
        except OSError as error:
            problem = error
    raise problem


def append(path: str, fields: Record, flags: int = 0) -> None:
    import json

    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | flags, 0o600)
    with open(descriptor, "wb") as file:
        file.write(json.dumps(fields).encode() + b"\n")


def delete(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        pass


def parse(text: bytes) -> Record | None:
    """None unless it is a sound record of a version that this release knows."""
    import json

    record: Record = {"policy": {}} | {name: [] for name in _GROWING}
    try:
        for line in text.split(b"\n")[:-1]:  # What follows the last newline is still being written.
            for name, value in json.loads(line).items():
                record[name] = record[name] + value if name in _GROWING else value
        optional = [record[name] for name in _OPTIONAL_PROCESSES if record.get(name) is not None]
        identities = [record["owner"], *record["protected"], *optional]
        sound = all(type(pid) is type(start) is int and start >= 0 for pid, start in identities)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        return None
    texts = record["paths"] + record["patterns"]
    sound = sound and all(isinstance(text, str) and "\0" not in text for text in texts)
    sound = sound and isinstance(record.get("enclosing"), int | None) and isinstance(record["policy"], dict)
    return record if sound and record.get("version") == VERSION else None


def _load(path: str, uid: int) -> Record | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            record = parse(file.read(_LARGEST) or b"")
    except OSError:
        return None
    return record and {**record, "path": path, "uid": uid}


def mark_name(mark: int) -> str:
    return f"mark-{mark}"


def load_mark(mark: int, uid: int) -> Record | None:
    records = (_load(f"{folder}/{mark_name(mark)}", uid) for folder in folders(uid))
    return next(filter(None, records), None)


def load_reapers(uid: int) -> list[Record]:
    """A user's Reapers in this PID namespace, each with the records of its marks under "marks"."""
    reapers, marks = {}, {}
    for folder in folders(uid):
        for name in os.listdir(folder) if os.access(folder, os.R_OK, effective_ids=True) else ():
            kind, _, number = name.partition("-")
            record = _load(f"{folder}/{name}", uid)
            if record and kind == "reaper":
                reapers[number] = {**record, "id": number, "marks": {}}
            elif record and kind == "mark" and number.isdecimal() and int(number) <= LAST_MARK:
                marks[int(number)] = record
    for mark, record in marks.items():
        if reaper := reapers.get(str(record.get("reaper"))):
            reaper["marks"][mark] = record
    here = place()
    return [reaper for reaper in reapers.values() if reaper.get("place") == here]


def delete_reaper(reaper: Record) -> None:
    for record in (*reaper["marks"].values(), reaper):
        delete(record["path"])
