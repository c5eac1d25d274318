"""What a sweep was asked to do, checked before anything is touched."""

from __future__ import annotations

import os
from collections.abc import Iterable

from .._base.calls import within
from .._base.process import one_or_many
from .._job.policy import Policy, seconds
from .._native import Patterns
from .origins import job_number
from .presets import PRESETS

_NAME_SERVICE_TIME = 5.0


class Request:
    def __init__(
        self,
        patterns: Iterable[str],
        *,
        presets: Iterable[str] | str,
        paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str],
        exclude: Iterable[str] | str,
        job: int | str | None,
        exclusive: bool,
        user: int | str | None,
        all_users: bool,
        older_than: float | None,
        gpu: bool | Iterable[int | str] | int | str,
        max_gpu_mem: int | None,
        policy: Policy,
    ) -> None:
        self.patterns = list(patterns)
        Patterns(self.patterns)
        self.presets = _presets(one_or_many(presets))
        self.globs = list(map(_glob, one_or_many(paths)))
        self.exclude = one_or_many(exclude)
        self.excluded = Patterns(self.exclude)
        self.job = None if job is None else _job(job)
        self.exclusive = exclusive
        if all_users and user is not None:
            raise ValueError("name one user or all users, not both")
        self.uid = None if all_users else os.geteuid() if user is None else _uid(user)
        """None stands for everybody."""
        self.older_than = None if older_than is None else seconds("older_than", older_than)
        self.takes_gpu_holders = gpu is not False and gpu is not None
        self.gpu_ids = _gpu_ids(gpu) if self.takes_gpu_holders and gpu is not True else None
        """None stands for all."""
        if max_gpu_mem is not None and (type(max_gpu_mem) is not int or max_gpu_mem <= 0):
            raise ValueError(
                f"the GPU memory limit must be a whole number of bytes above 0, not {max_gpu_mem!r}"
            )
        self.max_gpu_mem = max_gpu_mem
        self.policy = policy

    @property
    def has_selector(self) -> bool:
        return bool(self.patterns or self.presets or self.takes_gpu_holders)

    @property
    def is_bare(self) -> bool:
        return not (self.has_selector or self.job or self.globs)


def _presets(names: list[str]) -> list[str]:
    for name in names:
        if name not in (*PRESETS, "all"):
            raise ValueError(f"there is no preset {name!r}: choose from {', '.join(PRESETS)} and all")
    return [name for name in PRESETS if name in names or "all" in names]


def _glob(path: str | os.PathLike[str]) -> str:
    from .globs import checked_glob

    return checked_glob(os.fsdecode(path))


def _job(job: int | str) -> str:
    number = job_number(str(job).strip())
    if not number or number == "0":
        raise ValueError(f"{job!r} is not a Slurm job id: give the number in $SLURM_JOB_ID")
    return number


def _uid(user: int | str) -> int:
    if str(user).isdecimal() and int(user) < (1 << 32) - 1:
        return int(user)
    import pwd

    try:
        return within(_NAME_SERVICE_TIME, "the user database", lambda: pwd.getpwnam(str(user)).pw_uid)
    except KeyError:
        raise ValueError(f"there is no user {user!r}") from None


def _gpu_ids(gpu: object) -> list[str]:
    ids = [part.strip() for each in one_or_many(gpu) for part in str(each).split(",")]
    if not ids or not all(each.isdecimal() or (each.startswith("GPU-") and each[4:]) for each in ids):
        raise ValueError(f"{gpu!r} does not name GPUs: give indexes or UUIDs as nvidia-smi -L shows them")
    return ids
