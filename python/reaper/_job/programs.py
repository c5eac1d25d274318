"""The programs that every ladder treats specially: shared services, those that clean up, and shells."""

from __future__ import annotations

import sys

from .._base.process import lookup
from .._native import Process, Role

GUARDIAN = "reaper-guardian"
SHELLS = frozenset(("ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "sh", "tcsh", "zsh"))
SUPERVISOR = "reaper-run"
RELAYS = frozenset((SUPERVISOR, "pt_elastic", "timeout", "torchrun"))
"""They pass a signal on to children on the same node, and some follow it with a SIGKILL of their own."""
SLURM_DAEMONS = frozenset(("munged", "slurmctld", "slurmd", "slurmdbd", "slurmrestd", "slurmstepd"))
_MULTIPLEXERS = frozenset(("SCREEN", "abduco", "dtach", "mosh-server", "screen", "tmux: server", "zellij"))
_SSH_SERVERS = frozenset(("dropbear", "sshd", "sshd-auth", "sshd-session"))
_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_SHM_MANAGER = "torch_shm_manag"

NOTABLE = (
    GUARDIAN,
    _SHM_MANAGER,
    "ssh",
    "tmux",
    *SHELLS,
    *RELAYS,
    *SLURM_DAEMONS,
    *_MULTIPLEXERS,
    *_SSH_SERVERS,
)
"""How the comm of each of these starts. Python's resource trackers show by being deaf to INT and TERM."""


def wrapper_role(process: Process) -> Role:
    comm = process.comm
    return Role.SHELL if comm in SHELLS else Role.RELAY if comm in RELAYS else Role.ORDINARY


def service(process: Process) -> str | None:
    """What kind of shared service it is, if it is one."""
    comm = process.comm
    if comm in _MULTIPLEXERS or (comm == "tmux" and process.sid == process.pid):
        return "a terminal multiplexer"
    if comm in _SSH_SERVERS:
        return "an SSH server"
    if comm in SLURM_DAEMONS:
        return "a Slurm daemon"
    if comm == "ssh" and _is_ssh_master(process.cmdline):
        return "an SSH master"
    return None


def _is_ssh_master(line: tuple[str, ...]) -> bool:
    """Options may also follow the host. What follows those is the remote command."""
    if line and line[0].endswith("[mux]"):
        return True
    import getopt

    try:
        options, rest = getopt.getopt(list(line[1:]), _SSH_OPTIONS)
        options += getopt.getopt(rest[1:], _SSH_OPTIONS)[0]
    except getopt.GetoptError:
        return False
    return any(
        flag == "-M" or value.lower().replace("=", " ").split() == ["controlmaster", "yes"]
        for flag, value in options
    )


def is_tracker(process: Process) -> bool:
    """Whether it unlinks shared memory once its clients have gone (multiprocessing, loky, torch)."""
    if process.comm == _SHM_MANAGER:
        return True
    line = process.cmdline
    return any(
        flag == "-c" and code.startswith("from ") and ".resource_tracker import main" in code[:80]
        for flag, code in zip(line, line[1:], strict=False)  # noqa: RUF007
    )


def is_tracker_of(owner: Process, process: Process) -> bool:
    return process.ppid == owner.pid and is_tracker(process)


def guarded_owner(process: Process) -> tuple[int, int] | None:
    """The identity of the owner, if this is a guardian."""
    numbers = process.cmdline[2:] if process.comm == GUARDIAN else ()
    return (int(numbers[0]), int(numbers[1])) if len(numbers) == 2 and "".join(numbers).isdecimal() else None


def own_forkserver() -> Process | None:
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    pid = getattr(server, "_forkserver_pid", None)
    process = lookup(pid) if pid else None
    return process if process and "multiprocessing.forkserver" in " ".join(process.cmdline) else None
