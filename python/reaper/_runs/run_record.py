"""What a run's state files record. docs/reference/formats.md lists the variables."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._base.process import caller
from .._job import records
from .._native import FIRST_MARK, LAST_MARK, Process, identity_of
from . import state_format

FORMAT = "1"
EXIT_STATUS = "REAPER_EXIT_STATUS"


class Run:
    """A run as its files describe it. Only `reaper run` records the fields from `start` on."""

    def __init__(
        self,
        pids: list[int],
        written: float,
        hosts: dict[str, str],
        env: dict[str, str],
        env_written: float = 0,
    ) -> None:
        """`hosts` are the variables below the pids, and `env` those of the env file."""
        variables = hosts | env
        if variables.get("REAPER_FORMAT", FORMAT) != FORMAT:
            raise ValueError(f"it is in format {variables['REAPER_FORMAT']}, which needs a newer reaper")
        self.hosts = [
            variables[name] for name in ("REAPER_HOST", *state_format.HOST_NAMES) if name in variables
        ]
        self.may_be_foreign = False
        """Its files are on shared storage and name no host, so the pids may be another node's."""
        if pids and variables.get("REAPER_PID", str(pids[0])) != str(pids[0]):
            variables = hosts  # The env file is an earlier run's.
        self.names_host = any(host in variables.values() and not _is_any_host(host) for host in self.hosts)
        self.pids = pids
        self.written = written
        self.env_written = env_written
        pgid = variables.get("PGID")
        self.pgid = state_format.process_id(pgid, "process group") if pgid else None
        self.start = _number(variables.get("REAPER_START"))
        self.mark = _number(variables.get("REAPER_MARK"))
        if self.mark is not None and not FIRST_MARK <= self.mark <= LAST_MARK:
            raise ValueError(f"{self.mark} is not a mark")
        self.supervisor = _identity(variables.get("REAPER_SUPERVISOR"))
        self.boot = variables.get("REAPER_BOOT_ID")
        self.namespace = variables.get("REAPER_PID_NAMESPACE")
        self.holds_orphans = variables.get("REAPER_SUBREAPER") == "1"
        """Every child of the supervisor that carries no mark is the run's."""

    @property
    def before_this_boot(self) -> bool:
        return self.boot not in (None, records.place()[0])

    def refuse_if_foreign(self) -> None:
        if host := next((host for host in self.hosts if not _is_this_host(host)), None):
            where = f"on host {host}"
        elif not self.before_this_boot and self.namespace not in (None, records.place()[1]):
            where = "in another container (PID namespace)"
        else:
            return
        raise ValueError(
            f"this run was started {where}: stop it there or, if it has ended, delete its state files"
        )


def _is_any_host(name: str) -> bool:
    """Whether every node would take it for its own."""
    return name.startswith("127.") or name.lower().rstrip(".") in (
        "",
        "localhost",
        "*",
        "0.0.0.0",
        "::",
        "::1",
    )


def _is_this_host(name: str) -> bool:
    """A script may have written the short name, the long one, Slurm's, or an address that a server listens on."""
    host, here = name.lower().rstrip("."), os.uname().nodename.lower()
    if _is_any_host(host) or host in (
        here,
        here.partition(".")[0],
        os.environ.get("SLURMD_NODENAME", "").lower(),
    ):
        return True
    if host.partition(".")[0] == here:
        return True
    import socket

    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            socket.inet_pton(family, host)
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.bind((host, 0))  # Only an address of this host's can be bound.
            return True
        except (OSError, ValueError):
            pass
    return False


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


def is_only_state(variables: dict[str, str]) -> bool:
    """Whether an env file that a script wrote holds nothing that would be lost with it."""
    return variables.keys() <= {"PID", "PGID", *state_format.HOST_NAMES}


def run_text(pid: int, process: Process | None, mark: int, *, holds_orphans: bool) -> str:
    """The env file of a command that has been started."""
    start = identity_of(process)[1] if process else 0
    variables = {"PGID": pid, "REAPER_PID": pid, "REAPER_START": start, "REAPER_MARK": mark}
    return _lines(variables | {"REAPER_SUBREAPER": int(holds_orphans)}) + claim_text()


def claim_text() -> str:
    """An env file that says only where and by whom it was written."""
    boot, namespace = records.place()
    own = {
        "REAPER_FORMAT": FORMAT,
        "REAPER_HOST": f"'{os.uname().nodename}'",
        "REAPER_BOOT_ID": boot,
        "REAPER_PID_NAMESPACE": f"'{namespace}'",
        "REAPER_SUPERVISOR": "{}:{}".format(*identity_of(caller())),
    }
    return _lines(own)


def _lines(variables: Mapping[str, object]) -> str:
    return "".join(f"{name}={value}\n" for name, value in variables.items())
