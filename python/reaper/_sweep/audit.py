"""The audit trail: one line for each process that a sweep ends and each path that it removes."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from .._base.deadline import call_with_deadline
from .._base.log import printable
from .request import NAME_SERVICE_TIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .._native import Process
    from .report import ProcessEntry

_LONGEST_VALUE = 900
"""In characters. With it a line is written to a pipe whole, even when several sweeps write at once."""


class Audit:
    """Each line stands by itself, so that one grep answers why a process died."""

    def __init__(self, log: Callable[[str], None], job: str | None) -> None:
        self._log = log
        self._sweep = f"host={_quoted(os.uname().nodename)} sweep={os.getpid()}" + (
            f" for_job={job}" if job else ""
        )
        self._users: dict[int, str] = {}
        self._names_answer = True

    def user_name(self, uid: int) -> str:
        """The number itself, if the user database does not have it or has once failed to answer."""
        if uid not in self._users:
            import pwd

            self._users[uid] = str(uid)
            try:
                with suppress(KeyError):
                    if self._names_answer:
                        self._users[uid] = call_with_deadline(
                            NAME_SERVICE_TIME, "users", lambda: pwd.getpwuid(uid).pw_name
                        )
            except OSError:
                self._names_answer = False
        return self._users[uid]

    def process(self, entry: ProcessEntry, living_parent: Process | None) -> None:
        fields = {"pid": entry.pid, "user": entry.user, "job": entry.job or "-"}
        if living_parent:
            fields["living_parent"] = f"{living_parent.pid} ({living_parent.comm})"
        self._write(
            "ending", **fields, reason=entry.reason, command=" ".join(entry.cmdline) or f"[{entry.name}]"
        )

    def path(self, path: str, uid: int, reason: str) -> None:
        self._write("removed", path=path, user=self.user_name(uid), reason=reason)

    def _write(self, verb: str, **fields: object) -> None:
        text = " ".join(f"{name}={_quoted(str(value))}" for name, value in fields.items())
        self._log(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {self._sweep} {verb} {text}")


def _quoted(text: str) -> str:
    """Nothing that a user chooses can end the value, or the line."""
    plain = printable(text[: _LONGEST_VALUE + 1].replace("\\", "\\\\")).replace('"', '\\"')
    if len(plain.encode()) > _LONGEST_VALUE:
        plain = plain.encode()[:_LONGEST_VALUE].decode(errors="ignore").rstrip("\\") + "..."
    return plain if plain and not {" ", "=", "\\"} & set(plain) else f'"{plain}"'
