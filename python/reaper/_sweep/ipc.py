"""Tells a framework's IPC files from people's data, which often lies beside them under a like name."""

from __future__ import annotations

import os
import re
import stat

from .._base.process import lookup
from .._job.programs import is_tracker
from .._native import Process, parent_of
from . import presets
from .presets import Frameworks, Ipc, Told

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from .files import Facts, FileId

_FIRST_PID_NAMESPACE = "pid:[4026531836]"


def has_shape(ipc: Ipc, facts: Facts) -> bool:
    """Whether it is of the very kind and name that the framework generates."""
    name, mode, _ = facts.entries[0]
    is_kind = stat.S_ISREG if ipc.contents is None else stat.S_ISDIR
    if not (ipc.shape and is_kind(mode) and re.fullmatch(ipc.shape, name)):
        return False
    # Six random letters may also be a word, as in nccl-config. mkstemp's own files are private.
    return not (ipc is presets.NCCL and name[5:].isalpha() and name.islower() and mode & 0o077)


def is_ipc(ipc: Ipc, facts: Facts, shared: Container[FileId]) -> bool:
    """A socket, a generated name, what an ended process had as `shared` memory, or a folder of nothing else."""
    shaped = has_shape(ipc, facts)
    if isinstance(ipc, Told) or (shaped and ipc.contents is None):
        return True

    def is_part(name: str, mode: int, id: FileId) -> bool:
        generated = shaped and ipc.contents and re.fullmatch(ipc.contents, name)
        # An array that a program keeps on disk is mapped in the same way, but is named like a file.
        was_shared = id in shared and not re.search(r"\.[A-Za-z]\w*$", name)
        return stat.S_ISSOCK(mode) or (stat.S_ISREG(mode) and bool(generated or was_shared))

    files = [entry for entry in facts.entries if not stat.S_ISDIR(entry[1])]
    return (shaped or bool(files)) and all(is_part(*entry) for entry in files)


class Owners:
    """Who may come back to a framework's path, although nobody holds it now."""

    def __init__(self, frameworks: Frameworks, gone: Container[Process]) -> None:
        self._gone = gone
        self._pythons = [it for it in frameworks.pythons if it not in gone and it.is_alive()]
        self._trackers = list(filter(is_tracker, self._pythons))
        self._by_glob: dict[tuple[str, int], Process] = {}
        for process, names in frameworks.names.items():
            if process not in gone and process.is_alive():
                globs = (ipc.glob for name in names for ipc in frameworks.presets[name].paths)
                self._by_glob |= {(glob, process.uid): process for glob in globs}
        first = lookup(1) if os.readlink("/proc/self/ns/pid") != _FIRST_PID_NAMESPACE else None
        self._container_began = first.start_time if first else 0.0

    def of(self, ipc: Ipc, facts: Facts, *, held: bool) -> Process | None:
        """`held` says that a selected process was using it, which tells whose it was."""
        name, mode, _ = facts.entries[0]
        if stat.S_ISSOCK(mode):
            return None  # Nobody can connect to a socket that is not bound, nor bind to it again.
        suspects = [self._by_glob.get((ipc.glob, facts.uid))]
        if (
            ipc is presets.TORCH_SEGMENT
            and (named := re.fullmatch(ipc.shape or "", name))
            and len(named[1]) < 9
        ):
            suspects.append(lookup(int(named[1])))
        # Any Python program makes these two kinds, and need not hold them.
        others = (
            self._trackers
            if ipc is presets.SHARED_MEMORY
            else self._pythons
            if ipc is presets.PYTHONS_FOLDER
            else []
        )
        suspects += [it for it in others if not held and _since(it) <= facts.changed]
        return next(
            (it for it in suspects if it and it.uid == facts.uid and it not in self._gone and it.is_alive()),
            None,
        )

    def may_be_out_of_sight(self, facts: Facts) -> bool:
        """Whether it is older than this container, so that its owner may be outside."""
        return facts.changed < self._container_began and not stat.S_ISSOCK(facts.entries[0][1])


def _since(process: Process) -> float:
    """A tracker is started after the first file that it tracks, so its program's age counts."""
    return ((is_tracker(process) and parent_of(process)) or process).start_time
