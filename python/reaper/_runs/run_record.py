"""What a run's state files record. docs/formats.md lists the variables."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._base.process import caller
from .._job import records as _records
from .._native import FIRST_MARK, LAST_MARK, Process
from . import state_format

FORMAT = "1"


class Run:
    """Only `reaper run` records the fields from `start` on."""

    def __init__(
        self, pid: int | None, written: float, variables: dict[str, str], env_written: float = 0
    ) -> None:
        if variables.get("REAPER_FORMAT", FORMAT) != FORMAT:
            raise ValueError(f"it is in format {variables['REAPER_FORMAT']}, which needs a newer reaper")
        if pid and variables.get("REAPER_PID", str(pid)) != str(pid):
            variables = {}  # They are an earlier run's.
        self.pid = pid
        self.written = written
        self.env_written = env_written
        pgid = variables.get("PGID")
        self.pgid = state_format.process_id(pgid, "process group") if pgid else None
        self.host = variables.get("REAPER_HOST") or state_format.host(variables)
        self.start = _number(variables.get("REAPER_START"))
        self.mark = _number(variables.get("REAPER_MARK"))
        if self.mark is not None and not FIRST_MARK <= self.mark <= LAST_MARK:
            raise ValueError(f"{self.mark} is not a mark")
        self.supervisor = _identity(variables.get("REAPER_SUPERVISOR"))
        self.boot = variables.get("REAPER_BOOT_ID")
        self.namespace = variables.get("REAPER_PID_NAMESPACE")

    @property
    def before_this_boot(self) -> bool:
        return self.boot not in (None, _records.place()[0])

    def refuse_if_foreign(self) -> None:
        here, host = os.uname().nodename.lower(), (self.host or "").lower()
        # A script may have written the short name, or the long one.
        if host and host not in (here, here.partition(".")[0]) and host.partition(".")[0] != here:
            where = f"on host {self.host}"
        elif not self.before_this_boot and self.namespace not in (None, _records.place()[1]):
            where = "in another container (PID namespace)"
        else:
            return
        raise ValueError(
            f"this run was started {where}: stop it there or, if it has ended, delete its .pid and .env"
        )


def _number(text: str | None) -> int | None:
    if text is not None and not (text.isascii() and text.isdecimal() and len(text) <= 19):
        raise ValueError(f"{text[:40]!r} is not a number")
    return None if text is None else int(text)


def _identity(text: str | None) -> tuple[int, int] | None:
    pid, _, start = (text or "").partition(":")
    return (_number(pid) or 0, _number(start) or 0) if text else None


def is_reapers(content: bytes) -> bool:
    """Whether `run` wrote this env file."""
    return b"REAPER_FORMAT=" in content


def run_text(pid: int, process: Process | None, mark: int | None) -> str:
    """The env file of a command that has been started."""
    start = process._identity[1] if process else 0
    variables = {"PGID": pid, "REAPER_PID": pid, "REAPER_START": start, "REAPER_MARK": mark or ""}
    return _lines(variables) + claim_text()


def claim_text() -> str:
    """An env file that says only where and by whom it was written."""
    boot, namespace = _records.place()
    own = {
        "REAPER_FORMAT": FORMAT,
        "REAPER_HOST": f"'{os.uname().nodename}'",
        "REAPER_BOOT_ID": boot,
        "REAPER_PID_NAMESPACE": f"'{namespace}'",
        "REAPER_SUPERVISOR": "{}:{}".format(*caller()._identity),
    }
    return _lines(own)


def _lines(variables: Mapping[str, object]) -> str:
    return "".join(f"{name}={value}\n" for name, value in variables.items())
