"""Runs Slurm's commands, each within a deadline and with nothing in its environment that could hide a job."""

from __future__ import annotations

import os

from .deadline import Deadline, map_with_deadline
from .helpers import run

ANSWER_TIME = 3.0
_USUAL_FOLDERS = ("/usr/bin", "/usr/local/bin", "/opt/slurm/bin")
_PASSED_ON = ("LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


def find_commands() -> str | None:
    """The folder of Slurm's commands, if this node has them. One that hangs is passed over."""
    folders = (*filter(os.path.isabs, os.get_exec_path()), *_USUAL_FOLDERS)
    found = map_with_deadline(
        "PATH", folders, lambda folder: os.access(f"{folder}/squeue", os.X_OK), Deadline(ANSWER_TIME)
    )
    return next((folder for at, folder in enumerate(folders) if found.get(at)), None)


def ask(folder: str | None, program: str, *arguments: str, seconds: float = ANSWER_TIME) -> list[str]:
    """The lines that a command prints. Times are in seconds since 1970. Any failure raises OSError."""
    if not folder:
        raise OSError(f"there is no {program}")
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    environment.update(SLURM_TIME_FORMAT="%s", PATH=os.defpath)
    try:
        status, printed = run([f"{folder}/{program}", *arguments], environment, seconds)
    except OSError as error:
        raise OSError(f"{program}: {error}") from None
    lines = [line.strip() for line in os.fsdecode(printed).splitlines() if line.strip()]
    if status != 0:
        raise OSError(f"{program} failed: {lines[-1] if lines else status}")
    return [line for line in lines if not line.startswith(f"{program}:")]
