"""Parents and ancestors, read once for each look at the node."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from .._base.pipes import is_pipe
from .._native import Patterns, Process
from .presets import CHILD_ONLY, LAUNCHERS

_ADOPTERS = frozenset(("catatonit", "docker-init", "dumb-init", "init", "systemd", "tini"))


class Kin:
    def __init__(self) -> None:
        self._by_pid: dict[int, Process | None] = {0: None}
        self._child_only: Patterns | None = None

    def parent(self, process: Process) -> Process | None:
        if process.ppid not in self._by_pid:
            self._by_pid[process.ppid] = process._parent()
        return self._by_pid[process.ppid]

    def with_ancestors(self, processes: Iterable[Process], without: Container[Process]) -> list[Process]:
        """Parents before children. A chain ends at the first process that is in `without`."""
        ordered: dict[Process, None] = {}
        for process in processes:
            chain: dict[Process, None] = {}
            link: Process | None = process
            while link and link not in ordered and link not in without and link not in chain:
                chain[link] = None
                link = self.parent(link)
            ordered.update(dict.fromkeys(reversed(chain)))
        return list(ordered)

    def is_adopted(self, process: Process) -> bool:
        """Whether its parent is an init, which mostly means that the one that started it has died."""
        parent = self.parent(process)
        return process.ppid == 1 or (parent is not None and parent.comm in _ADOPTERS)

    def adopted_among(self, processes: Sequence[Process]) -> list[Process]:
        """Saves reading again the parents that are among them."""
        ordinary = {each.pid for each in processes if each.pid != 1 and each.comm not in _ADOPTERS}
        return [each for each in processes if each.ppid not in ordinary and self.is_adopted(each)]

    def is_stray_worker(self, process: Process) -> bool:
        """A worker that is only ever its launcher's child, whose parent is now another program.

        `ppid == 1` is no test of that: a subreaper adopts too, and in a container the launcher is PID 1.
        """
        self._child_only = self._child_only or Patterns([CHILD_ONLY])
        if not self._child_only.matching(process):
            return False
        parent = self.parent(process)
        if not parent:
            return process.ppid == 1  # /proc hides it, so it is another user's.
        ours, theirs = process._exe(), parent._exe()
        if not (ours and theirs):
            return parent.uid != process.uid and not parent.comm.startswith("python")
        if ours.removesuffix(" (deleted)") == theirs.removesuffix(" (deleted)") or parent.comm in LAUNCHERS:
            return False
        # A program that embeds Python still holds the other end of the pipe that multiprocessing gives a child.
        pipes = {end for fd, end in process._descriptors().items() if fd > 2 and is_pipe(end)}
        return self.is_adopted(process) or pipes.isdisjoint(parent._descriptors().values())
