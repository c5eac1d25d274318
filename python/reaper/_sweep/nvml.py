"""Asks the NVIDIA driver. Any call may hang, so this runs in a process of its own."""

from __future__ import annotations

from .._base.deadline import Deadline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PROCESS_LISTS = ("ComputeRunningProcesses", "GraphicsRunningProcesses", "MPSComputeRunningProcesses")


class Card:
    """One GPU. What the driver withholds is None, and `trouble` says why."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.uuid: str | None = None
        self.minor: int | None = None
        """The N of /dev/nvidiaN."""
        self.used: int | None = None
        """In bytes."""
        self.pids: list[int] = []
        self.trouble: str | None = None

    def is_named(self, ids: list[str] | None) -> bool:
        return ids is None or any(
            each == str(self.index) or (self.uuid or "").startswith(each) for each in ids
        )


def cards(ids: list[str] | None, limit: int | None, seconds: float) -> list[Card]:
    """All the GPUs in view. With a `limit`, first waits until those in `ids` use less."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_LIBRARY_NOT_FOUND):
            return []
        raise
    found: list[Card] = []

    def below_limit() -> bool:
        found[:] = filter(None, map(_card, range(pynvml.nvmlDeviceGetCount())))
        return not limit or all((each.used or 0) < limit for each in found if each.is_named(ids))

    Deadline(seconds).wait_until(below_limit, longest_pause=0.1)
    return found


def _card(index: int) -> Card | None:
    """None for a GPU that is not the caller's to see."""
    import pynvml

    card = Card(index)
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        card.trouble = str(error)
        return None if error.value == pynvml.NVML_ERROR_NO_PERMISSION else card

    def ask(question: str, *arguments: object) -> Any:
        try:
            return getattr(pynvml, f"nvmlDeviceGet{question}")(handle, *arguments)
        except Exception as error:  # An older driver lacks some calls, and says so in several ways.
            card.trouble = card.trouble or str(error)
            return None

    card.minor = ask("MinorNumber")
    # The first version of this call counts what the driver reserves; nvidia-smi does not.
    memory = ask("MemoryInfo", getattr(pynvml, "nvmlMemory_v2", None)) or ask("MemoryInfo")
    card.used = memory.used if memory else None
    uuid = ask("UUID")
    card.uuid = uuid.decode() if isinstance(uuid, bytes) else uuid
    card.pids = [each.pid for kind in _PROCESS_LISTS for each in ask(kind) or ()]
    return card
