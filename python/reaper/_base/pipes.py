"""Which processes are joined by pipes between their standard streams."""

from __future__ import annotations

from collections.abc import Iterable

from .. import _native
from .._native import Process


def is_pipe(target: str) -> bool:
    """Takes what a descriptor leads to, as /proc names it."""
    return target.startswith("pipe:")


class Pipes:
    """The pipes between some processes, as they were when it was made."""

    def __init__(self, processes: Iterable[Process]) -> None:
        self._inputs: dict[Process, set[str]] = {}
        self._outputs: dict[Process, set[str]] = {}
        for process in processes:
            stdin, outputs = _native.streams_of(process)
            self._inputs[process] = {stdin} if stdin and is_pipe(stdin) else set()
            self._outputs[process] = set(filter(is_pipe, outputs))

    def downstream(self, start: Iterable[Process]) -> set[Process]:
        """Those that read what `start` writes, at any remove."""
        return _follow(start, self._outputs, self._inputs)

    def upstream(self, start: Iterable[Process]) -> set[Process]:
        """Those that write what `start` reads, at any remove."""
        return _follow(start, self._inputs, self._outputs)


def own_pipeline() -> set[Process]:
    """The processes of the caller's session that feed it or its ancestors there, or are fed by them."""
    lineage = _native.lineage()
    ours = [process for process in lineage if process.sid == lineage[0].sid]
    pipes = Pipes(_native.in_session(lineage[0].sid))
    return pipes.downstream(ours) | pipes.upstream(ours)


def _follow(
    start: Iterable[Process], near_ends: dict[Process, set[str]], far_ends: dict[Process, set[str]]
) -> set[Process]:
    reached: set[Process] = set()
    latest = set(start)
    while pipes := {pipe for process in latest for pipe in near_ends.get(process, ())}:
        latest = {process for process, ends in far_ends.items() if ends & pipes} - reached
        reached |= latest
    return reached
