"""GPUs: how much of their memory is in use, and who holds them."""

from __future__ import annotations

import os
import re
import stat

from .. import _native
from .._base.report import Entry
from .._native import Process
from . import nvml
from .reasons import Doubt
from .report import SweepReport
from .request import Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .nvml import Card

_DRIVER_TIME = 5.0
_NODE = r"nvidia(\d+)"
_UNREADABLE = Doubt("cannot read its descriptors, to look for GPUs")
_UNPLACED = Doubt("it has other GPUs open too, and the driver does not place it on these")
_WATCHERS = (
    *("Xorg", "Xwayland", "btop", "dcgm-exporter", "dcgmi", "gpustat", "nv-fabricmanage", "nv-hostengine"),
    *("nvidia-cuda-mps", "nvidia-imex", "nvidia-persiste", "nvidia-powerd", "nvidia-smi", "nvitop", "nvtop"),
)
"""The comm of programs that keep a GPU open without being anybody's job."""


class Gpus:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.trouble: str | None = None
        """Why the driver gave no answer. It is not asked again."""

    def _cards(self, limit: int | None = None, seconds: float = 0) -> list[Card] | None:
        if self.trouble:
            return None
        if not _native.has_library("libnvidia-ml.so.1"):
            return []
        from .isolated import call

        try:
            return call(nvml.cards, self._request.gpu_ids, limit, seconds, seconds=seconds + _DRIVER_TIME)
        except (OSError, ValueError) as error:
            self.trouble = f"the GPU driver gave no figure: {error}"
            return None

    def conclude(self, report: SweepReport) -> None:
        """Reports the memory in use, once it has had `kill_wait` to fall below the limit."""
        ids, limit = self._request.gpu_ids, None if report.dry_run else self._request.max_gpu_mem
        if self.trouble and ids:
            reason = "without the driver, the GPUs named cannot be told apart"
            report.errors.append(Entry("--gpu", None, reason))
        cards = self._cards(limit, self._request.policy.kill_wait if limit else 0)
        used = [card["used"] for card in cards or () if nvml.is_named(card, ids)]
        report.has_gpu = cards is None or bool(used)
        if used and None not in used:
            report.gpu_mem_mib = sum(-(-each >> 20) for each in used)
        if limit and report.has_gpu:
            if report.gpu_mem_mib is None:
                report.errors.append(Entry("GPU memory", None, "unknown, so not known to be below the limit"))
            elif max(used) >= limit:
                report.errors.append(Entry("GPU memory", None, f"{max(used) >> 20} MiB in use on one GPU"))

    def holders(self) -> tuple[dict[Process, str], dict[Process, str]]:
        """Those that hold the GPUs asked for, and those that are spared, with reasons.

        Descriptors decide, because NVML misses forked workers, and in a container gives the host's pids.
        """
        minors = sorted(int(found[1]) for name in os.listdir("/dev") if (found := re.fullmatch(_NODE, name)))
        wanted, users = (set(minors), {}) if self._request.gpu_ids is None else self._named()
        if not wanted:
            return {}, {}
        devices = [(f"/dev/nvidia{minor}", [_file_id(f"/dev/nvidia{minor}")]) for minor in minors]
        uses, unreadable = _native.holders(devices, mappings=False, uid=self._request.uid)
        opened: dict[Process, set[int]] = {}
        for place, process in uses:
            opened.setdefault(process, set()).add(minors[place])
        taken = {}
        spared: dict[Process, str] = dict.fromkeys(unreadable, _UNREADABLE)
        for process, held in opened.items():
            if not held & wanted:
                continue
            if process.comm in _WATCHERS:
                spared[process] = "it only watches or serves the GPU"
            elif held <= wanted or users.get(process.pid, set()) & wanted:
                taken[process] = f"holds /dev/nvidia{min(held & wanted)}"
            else:  # CUDA also opens GPUs that it does not compute on.
                spared[process] = _UNPLACED
        return taken, spared

    def _named(self) -> tuple[set[int], dict[int, set[int]]]:
        """The minor numbers of the GPUs asked for, and of those that the driver sees each pid on."""
        cards, ids = self._cards(), self._request.gpu_ids or []
        if cards is None:
            return set(), {}
        for each in ids:
            if not any(nvml.is_named(card, [each]) for card in cards):
                raise ValueError(f"there is no GPU {each}: this node shows {len(cards)}")
        users: dict[int, set[int]] = {}
        for card in cards:
            for pid in card["pids"]:
                users.setdefault(pid, set()).add(card["minor"])
        return {card["minor"] for card in cards if nvml.is_named(card, ids)}, users


def _file_id(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return (status.st_rdev, 0) if stat.S_ISCHR(status.st_mode) else (status.st_dev, status.st_ino)
