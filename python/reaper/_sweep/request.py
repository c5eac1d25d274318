"""What a sweep was asked to do, checked before anything is touched."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from .._base import settings
from .._base.deadline import call_with_deadline
from .._base.process import one_or_many
from .._job.policy import Policy, seconds
from .._native import Patterns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .presets import Preset

GRACE, KILL_WAIT = 2, 10
"""The defaults, in seconds. Leftovers have nothing to save, and the next job is waiting."""
NAME_SERVICE_TIME = 5.0
_LONGEST_REAPERS_GRACE = 60


class Request:
    """The arguments of `sweep`, and the settings files."""

    def __init__(
        self,
        *,
        patterns: Iterable[str],
        presets: Iterable[str] | str,
        paths: Iterable[str | os.PathLike[str]] | str | os.PathLike[str],
        exclude: Iterable[str] | str,
        job: int | str | None,
        exclusive: bool,
        user: int | str | None,
        all_users: bool,
        whole_user: bool,
        older_than: float | None,
        gpu: bool | Iterable[int | str] | int | str,
        port: Iterable[int | str] | int | str,
        max_gpu_mem: int | None,
        grace: float | None,
        kill_wait: float,
        dry_run: bool,
        check: bool,
    ) -> None:
        self.settings = settings.load()
        self.patterns = list(patterns)
        self.compiled = Patterns(self.patterns)
        for pattern in self.patterns:
            _refuse_slip(pattern)
        self.presets = _presets(one_or_many(presets), self.settings)
        self.globs = list(map(_glob, one_or_many(paths)))
        self.exclude = [*one_or_many(exclude), *self.settings.exclude]
        Patterns(self.exclude)
        self.job = None if job is None else _job(job)
        self.exclusive = exclusive
        if all_users and user is not None:
            raise ValueError("name one user or all users, not both")
        self.uid = None if all_users else os.geteuid() if user is None else uid_of(user)
        """None stands for everybody."""
        self.older_than = None if older_than is None else seconds("older_than", older_than)
        self.takes_gpu_holders = gpu is not False and gpu is not None
        self.gpu_ids = _gpu_ids(gpu) if self.takes_gpu_holders and gpu is not True else None
        """None stands for all."""
        self.ports = list(dict.fromkeys(map(_port, _comma_separated(port))))
        self.whole_user = whole_user
        if whole_user and (user is None or self.has_selector):
            raise ValueError("--whole-user needs --user, and takes no pattern, --preset, --gpu or --port")
        if max_gpu_mem is not None and (type(max_gpu_mem) is not int or max_gpu_mem <= 0):
            raise ValueError(
                f"the GPU memory limit must be a whole number of bytes above 0, not {max_gpu_mem!r}"
            )
        self.max_gpu_mem = max_gpu_mem
        self.policy = Policy(grace=GRACE if grace is None else grace, kill_wait=kill_wait)
        self.reapers_grace = _LONGEST_REAPERS_GRACE if grace is None else self.policy.grace
        """The most that a dead Reaper's job gets of its own grace. Unlike a leftover, it may have a save to make."""
        self.check = check
        self.dry_run = dry_run or check

    @property
    def has_selector(self) -> bool:
        return bool(self.patterns or self.presets or self.takes_gpu_holders or self.ports)

    @property
    def takes_leftovers(self) -> bool:
        """Whether it takes what is provably left over, as a sweep with no arguments does."""
        return self.whole_user or not (self.has_selector or self.job or self.globs)


def _refuse_slip(word: str) -> None:
    """These would match much of any node, and were probably meant as something else."""
    if word.lstrip("-").isdecimal():
        meant = (
            f"use --job {word}, --port {word} or reaper stop --pid {word}"
            if word[0] != "-"
            else "use --grace 0"
        )
    elif word.lower() == "all":
        meant = "use --preset all, or --all-users"
    elif len(word) <= 2 and word.isascii() and word.isalpha():
        meant = "write more of the program's name, or if it is a run's name use reaper stop"
    elif word[0] in "\u2010\u2011\u2012\u2013\u2014\u2212":
        meant = "type an option with plain hyphens"
    else:
        return
    raise ValueError(
        f"refusing {word!r} as a pattern: {meant}; if it is meant as one, write '({re.escape(word)})'"
    )


def _presets(names: list[str], found: settings.Settings) -> dict[str, Preset]:
    if not names and not found.presets:
        return {}
    from .presets import choose

    return choose(names, found)


def _glob(path: str | os.PathLike[str]) -> str:
    from .globs import checked_glob

    return checked_glob(os.fsdecode(path))


def job_number(text: str | None) -> str | None:
    """In the form in which jobs are compared, if it is a number."""
    return (text.lstrip("0") or "0") if text and text.isascii() and text.isdecimal() else None


def _job(job: int | str) -> str:
    number = job_number(str(job).strip())
    if not number or number == "0":
        raise ValueError(f"{job!r} is not a Slurm job id: give the number in $SLURM_JOB_ID")
    return number


def uid_of(user: int | str) -> int:
    if str(user).isdecimal() and int(user) < (1 << 32) - 1:
        return int(user)
    import pwd

    try:
        return call_with_deadline(
            NAME_SERVICE_TIME, "the user database", lambda: pwd.getpwnam(str(user)).pw_uid
        )
    except KeyError:
        raise ValueError(f"there is no user {user!r}") from None


def _comma_separated(values: object) -> list[str]:
    return [part.strip() for each in one_or_many(values) for part in str(each).split(",")]


def _port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 6 and 0 < int(text) < 1 << 16):
        raise ValueError(f"{text!r} is not a TCP port: give a number from 1 to 65535")
    return int(text)


def _gpu_ids(gpu: object) -> list[str]:
    ids = _comma_separated(gpu)
    if not ids or not all(each.isdecimal() or (each.startswith("GPU-") and each[4:]) for each in ids):
        raise ValueError(f"{gpu!r} does not name GPUs: give indexes or UUIDs as nvidia-smi -L shows them")
    return [str(int(each)) if each.isdecimal() else each for each in ids]
