"""`--whole-user`: whether all that a user has on this node is left over. In any doubt it is not."""

from __future__ import annotations

import os
from contextlib import suppress

from .._job.sparing import Doubt, Reason
from .origins import Evidence
from .proof import stepd_is_here
from .request import uid_of
from .slurm import NoAnswer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._native import Process
    from .origins import Origins
    from .request import Request
    from .slurm import Controller

_USUAL_FIRST_UID = 1000


def may_have_files(uid: int) -> bool:
    """In /dev/shm. Where something is mounted there, which may hang, only a survey can tell."""
    with open("/proc/self/mounts", "rb") as mounts:
        if b" /dev/shm/" in mounts.read():
            return True
    with os.scandir("/dev/shm") as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.stat(follow_symlinks=False).st_uid == uid and not entry.name.startswith(".reaper-"):
                    return True
    return False


def why_not(
    request: Request, processes: Sequence[Process], origins: Origins, controller: Controller
) -> Reason | None:
    """Slurm is asked afresh, and after the node has been read: a job that begins later is not in `processes`."""
    uid = request.uid or 0
    if uid < max(1, _first_ordinary_uid()):
        return Reason("it is root or a system account")
    try:
        if uid in map(uid_of, request.settings.exempt_users):
            return Reason("the settings exempt this user")
    except (ValueError, OSError) as error:
        return Doubt(f"exempt_users: {error}")
    origins.load(processes)
    for origin in (origins[process] for process in processes):
        if origin.evidence == Evidence.STEP and origin.job != origins.ended_job:
            return Reason(f"Slurm job {origin.job} is running here")
    try:
        jobs = controller.ask_for_jobs_here(uid) if controller.node_names else None
        if jobs is None:
            return Doubt("this is not one of Slurm's compute nodes")
        for job in jobs:
            # Two jobs that end together are both completing while their Epilogs run.
            has_left = job.state == "COMPLETING" and (
                job.id == origins.ended_job or not stepd_is_here(job.id)
            )
            if not has_left:
                return Reason(f"Slurm job {job.id} is {job.state.lower()} here")
    except NoAnswer as trouble:
        return Doubt(f"Slurm cannot be asked ({trouble})")
    return None


def _first_ordinary_uid() -> int:
    with suppress(OSError), open("/etc/login.defs", errors="replace") as definitions:
        for words in map(str.split, definitions):
            if words[:1] == ["UID_MIN"] and words[1:2] and words[1].isdecimal():
                return int(words[1])
    return _USUAL_FIRST_UID
