"""GPUs: how much of their memory is in use, and who holds them. Only NVIDIA's can be judged."""

from __future__ import annotations

import os
import re
import stat

from .. import _native
from .._base.report import Entry
from .._native import Process, Use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .nvml import Card
    from .report import SweepReport
    from .request import Request

_DRIVER_TIME = 5.0
_NODE = r"nvidia(\d+)"
_AMD = "this node has AMD GPUs, whose holders and memory reaper cannot judge"
_WATCHERS = (
    *("X", "Xorg", "Xvnc", "Xwayland", "gnome-shell", "kwin_wayland", "kwin_x11", "mutter", "sway", "weston"),
    *("btop", "dcgm-exporter", "dcgmi", "gpustat", "nvidia-smi", "nvitop", "nvtop"),
    *(
        "nv-fabricmanage",
        "nv-hostengine",
        "nvidia-cuda-mps",
        "nvidia-gridd",
        "nvidia-imex",
        "nvidia-persiste",
    ),
    *("nvidia-powerd", "nvidia-topology", "nvidia-vgpu-mgr", "nvidia-vgpud"),
    *("gpu-feature-dis", "k8s-device-plug", "kubelet", "nomad", "nomad-device-nv", "nvidia-device-p"),
)
"""The comm of programs that keep a GPU open without being anybody's job."""


class Holders:
    """The processes that have the GPUs of a request open, each with the reason for its place here."""

    def __init__(self) -> None:
        self.clients: dict[Process, str] = {}
        """The driver lists them."""
        self.unlisted: dict[Process, str] = {}
        """Such as a forked worker, or a monitor that is not known by name."""
        self.watchers: dict[Process, str] = {}
        self.doubtful: dict[Process, str] = {}


class Gpus:
    """The node's GPUs, as far as a request is about them."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._trouble: str | None = None
        """Why the driver gave no answer. It is not asked again."""
        self._errors: dict[str, str] = {}

    def _cards(self, limit: int | None = None, seconds: float = 0) -> list[Card] | None:
        if self._trouble:
            return None
        if not _native.has_library("libnvidia-ml.so.1"):
            return []
        from . import nvml
        from .isolated import call

        try:
            return call(nvml.cards, self._request.gpu_ids, limit, seconds, seconds=seconds + _DRIVER_TIME)
        except (OSError, ValueError) as error:
            self._trouble = f"the GPU driver gave no figure: {error}"
            return None

    def holders(self) -> Holders:
        """Descriptors decide, because NVML misses forked workers, and in a container gives the host's pids."""
        found, cards, ids = Holders(), self._cards(), self._request.gpu_ids
        minors = sorted(int(match[1]) for name in os.listdir("/dev") if (match := re.fullmatch(_NODE, name)))
        wanted = set(minors) if ids is None else self._minors_named(cards, ids)
        if not wanted:
            return found
        devices = [(f"/dev/nvidia{minor}", [_file_id(f"/dev/nvidia{minor}")]) for minor in minors]
        uses, unreadable, stuck = _native.holders(devices, Use.OPEN, uid=self._request.uid)
        found.doubtful = dict.fromkeys((*unreadable, *stuck), "cannot read its descriptors, to look for GPUs")
        opened: dict[Process, set[int]] = {}
        for place, process in uses:
            opened.setdefault(process, set()).add(minors[place])
        listed = {pid for card in cards or () if card.minor in wanted for pid in card.pids}
        for process, held in opened.items():
            if not held & wanted:
                continue
            if process.comm in _WATCHERS:
                found.watchers[process] = "it only watches or serves the GPU"
            elif process.pid in listed or held <= wanted:
                group = found.clients if process.pid in listed else found.unlisted
                group[process] = f"holds /dev/nvidia{min(held & wanted)}"
            else:  # CUDA also opens GPUs that it does not compute on.
                found.doubtful[process] = (
                    "it has other GPUs open too, and the driver does not place it on these"
                )
        return found

    def _minors_named(self, cards: list[Card] | None, ids: list[str]) -> set[int]:
        if cards is None:
            self._errors["--gpu"] = "without the driver, the GPUs named cannot be told apart"
            return set()
        for each in ids:
            if not any(card.is_named([each]) for card in cards):
                if not _has_amd_gpus() and not any(
                    card.uuid is None for card in cards if each.startswith("GPU-")
                ):
                    raise ValueError(f"there is no GPU {each}: this node shows {len(cards) or 'none'}")
                self._errors[f"GPU {each}"] = "the driver does not know it"
        return {card.minor for card in cards if card.is_named(ids) and card.minor is not None}

    def conclude(self, report: SweepReport) -> None:
        """Reports the memory in use, once it has had `kill_wait` to fall below the limit."""
        request = self._request
        limit = None if request.dry_run and not request.check else request.max_gpu_mem
        all_cards = self._cards(limit, request.policy.kill_wait if limit and not request.dry_run else 0)
        cards = [card for card in all_cards or () if card.is_named(request.gpu_ids)]
        used = [card.used for card in cards if card.used is not None]
        is_asked, amd = request.takes_gpu_holders or request.max_gpu_mem, _has_amd_gpus()
        report.has_gpu = all_cards is None or bool(cards) or amd
        if cards and len(used) == len(cards):
            report.gpu_mem_mib = sum(-(-each >> 20) for each in used)
        if self._trouble:
            report.unjudged.append(Entry("GPUs", None, self._trouble))
        for card in cards:
            if card.minor is None:
                lost = Entry(f"GPU {card.index}", None, f"its holders cannot be told: {card.trouble}")
                (report.errors if is_asked else report.unjudged).append(lost)
        if amd and is_asked:
            self._errors["GPUs"] = _AMD
        elif limit and used and max(used) >= limit:
            self._errors["GPU memory"] = f"{max(used) >> 20} MiB in use on one GPU"
        elif limit and report.has_gpu and report.gpu_mem_mib is None:
            causes = ", ".join(f"GPU {card.index}: {card.trouble}" for card in cards if card.used is None)
            self._errors["GPU memory"] = (
                f"unknown, so not known to be below the limit ({causes or self._trouble})"
            )
        report.errors += [Entry(name, None, why) for name, why in self._errors.items()]


def _has_amd_gpus() -> bool:
    return os.path.exists("/dev/kfd")


def _file_id(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return (status.st_rdev, 0) if stat.S_ISCHR(status.st_mode) else (status.st_dev, status.st_ino)
