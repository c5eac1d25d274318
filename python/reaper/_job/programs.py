"""The programs that every ladder treats specially, all known by name.

The core asks about a process only if its comm is in `NOTABLE`, which is made from the tables here.
"""

from __future__ import annotations

import sys

from .._base.process import lookup
from .._native import Patterns, Process, Role, exe_of, parent_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._base.process import Identity

GUARDIAN = "reaper-guardian"
SUPERVISOR = "reaper-run"
MULTIPLEXER = "a terminal multiplexer"
SLURM_DAEMON = "a Slurm daemon"
SHELLS = frozenset(("ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "sh", "tcsh", "zsh"))

_ROLES = {
    **dict.fromkeys(SHELLS, Role.SHELL),
    "uv": Role.SHELL,  # Like a script, it only runs a command and waits.
    "make": Role.MAKE,
    "srun": Role.SRUN,
    "pt_data_worker": Role.HELPER,
    "torch_shm_manag": Role.CLEANER,
    GUARDIAN: Role.CLEANER,
}
_SERVICES = {
    **dict.fromkeys(
        ("SCREEN", "abduco", "dtach", "mosh-server", "screen", "tmux", "tmux: server", "zellij"), MULTIPLEXER
    ),
    **dict.fromkeys(("dropbear", "sshd", "sshd-auth", "sshd-session"), "an SSH server"),
    **dict.fromkeys(("munged", "slurmctld", "slurmd", "slurmdbd", "slurmrestd", "slurmstepd"), SLURM_DAEMON),
    "ssh": "an SSH master",
}
NOTABLE = (*_ROLES, *_SERVICES)
"""Python's resource trackers have no name of their own. They show by being deaf to INT and TERM."""

FOLDER = r"(?:[^ ]*/)?"
PYTHON = rf"{FOLDER}(?:python|pypy)[0-9.]*t?(?: -[bdeiopqsuvBEIOPS]+| -[wxWX] ?[^ ]+)*"
"""The start of a Python program's command line, up to its script or module."""
_LAUNCHER_PROGRAMS = (
    *(
        "accelerate",
        "accelerate-launch",
        "deepspeed",
        "mamba",
        "micromamba",
        "pt_elastic",
        "salloc",
        "timeout",
    ),
    *(r"mpi(?:run|exec)[.\w]*", "orted", "orterun", "prted", "prterun", "torchrun"),
)
_LAUNCHER_MODULES = (
    r"accelerate\.commands\.\w+",
    r"deepspeed\.launcher\.\w+",
    r"torch\.distributed\.(?:run|launch)",
)
_LAUNCHER_AS_PROGRAM = rf"(?:{PYTHON} )?{FOLDER}(?:{'|'.join(_LAUNCHER_PROGRAMS)})"
_LAUNCHERS = rf"^(?:{_LAUNCHER_AS_PROGRAM}|{PYTHON} -m ?(?:{'|'.join(_LAUNCHER_MODULES)}))(?: |$)"
"""They pass a signal on, and kill what is left on a timer of their own or when a child ends."""
_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"


def role_of(process: Process) -> Role:
    """By its comm alone. Launchers and shell scripts are told only where it matters: see `wrapper_role`."""
    role = _ROLES.get(process.comm, Role.ORDINARY)
    if role in (Role.SHELL, Role.SRUN) and (parent := parent_of(process)):
        if role == Role.SRUN and parent.comm == "srun":
            return Role.CLEANER  # This fork of srun cancels the step if srun is killed.
        if role == Role.SHELL:
            return _shell_role(parent)
    return role


def _shell_role(parent: Process | None) -> Role:
    """When a task or a batch script ends, Slurm kills what it has started, as a launcher would."""
    return Role.LAUNCHER if parent and parent.comm == "slurmstepd" else Role.SHELL


def launcher_patterns(more: Sequence[str]) -> list[Patterns]:
    return [Patterns([_LAUNCHERS]), Patterns(more)]


def wrapper_role(process: Process, launchers: Sequence[Patterns]) -> Role:
    """The comm of a shell script is the script's own name, so this goes by the executable."""
    if (role := role_of(process)) != Role.ORDINARY:
        return role
    if process.comm == SUPERVISOR:
        return Role.SUPERVISOR
    if any(patterns.matching(process) for patterns in launchers):
        return Role.LAUNCHER
    executable = (exe_of(process) or "").removesuffix(" (deleted)").rpartition("/")[2]
    return _shell_role(parent_of(process)) if executable in SHELLS else Role.ORDINARY


def service(process: Process) -> str | None:
    """What kind of shared service it is, if it is one."""
    comm = process.comm
    is_client = (comm == "tmux" and process.sid != process.pid) or (
        comm == "ssh" and not _is_ssh_master(process.cmdline)
    )
    return None if is_client else _SERVICES.get(comm)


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
    if process.comm == "torch_shm_manag":
        return True
    line = process.cmdline
    return any(
        flag == "-c" and code.startswith("from ") and ".resource_tracker import main" in code[:80]
        for flag, code in zip(line, line[1:], strict=False)  # noqa: RUF007
    )


def serves_others(process: Process) -> bool:
    """Whether it is a service, a tracker or a guardian, and so no job in its own right."""
    return bool(service(process)) or process.comm == GUARDIAN or is_tracker(process)


def is_tracker_of(owner: Process, process: Process) -> bool:
    return process.ppid == owner.pid and is_tracker(process)


def guarded_owner(process: Process) -> Identity | None:
    """The identity of the owner, if this is a guardian."""
    numbers = process.cmdline[2:] if process.comm == GUARDIAN else ()
    return (int(numbers[0]), int(numbers[1])) if len(numbers) == 2 and "".join(numbers).isdecimal() else None


def is_forkserver(process: Process) -> bool:
    """Its workers have the same command line, until they take a title."""
    return "from multiprocessing.forkserver import main" in " ".join(process.cmdline)


def own_forkserver() -> Process | None:
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    pid = getattr(server, "_forkserver_pid", None)
    process = lookup(pid) if pid else None
    return process if process and is_forkserver(process) else None
