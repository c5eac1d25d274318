"""Asks the NVIDIA driver. Any call may hang, so this runs in a process of its own."""

from __future__ import annotations

from .._base.deadline import Deadline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeAlias

    Card: TypeAlias = dict[str, Any]
    """index, uuid, minor (the N of /dev/nvidiaN), used (bytes) and pids. What is withheld is None."""


def is_named(card: Card, ids: list[str] | None) -> bool:
    return ids is None or any(
        each == str(card["index"]) or (card["uuid"] or "").startswith(each) for each in ids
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

    def answer(question: Callable[..., Any], *arguments: object) -> Any:
        try:
            return question(*arguments)
        except pynvml.NVMLError:
            return None

    def used(handle: object) -> int | None:
        # The first version of this call counts what the driver reserves; nvidia-smi does not.
        memory = answer(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        memory = memory or answer(pynvml.nvmlDeviceGetMemoryInfo, handle)
        return memory.used if memory else None

    def card(index: int) -> Card | None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as error:
            hidden = error.value == pynvml.NVML_ERROR_NO_PERMISSION
            return None if hidden else {"index": index, "uuid": None, "minor": None, "used": None, "pids": []}
        uuid = answer(pynvml.nvmlDeviceGetUUID, handle)
        return {
            "index": index,
            "uuid": uuid.decode() if isinstance(uuid, bytes) else uuid,
            "minor": answer(pynvml.nvmlDeviceGetMinorNumber, handle),
            "used": used(handle),
            "pids": [each.pid for each in answer(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()],
        }

    found: list[Card] = []

    def below_limit() -> bool:
        found[:] = filter(None, map(card, range(pynvml.nvmlDeviceGetCount())))
        return not limit or all((each["used"] or 0) < limit for each in found if is_named(each, ids))

    Deadline(seconds).wait_until(below_limit, longest_pause=0.1)
    return found
