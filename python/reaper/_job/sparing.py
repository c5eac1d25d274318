"""What the user has said must never be signalled."""

from __future__ import annotations

from .._base.process import resolve
from .._native import Patterns, Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence


class Protection:
    """It also covers their descendants, which `Members` sees to."""

    def __init__(self, processes: Iterable[Process] = (), patterns: Sequence[str] = ()) -> None:
        self.processes = frozenset(processes)
        self.patterns = tuple(patterns)
        self._compiled = Patterns(patterns)

    def including(self, targets: Sequence[object]) -> Protection:
        """With more processes and patterns, and without the processes that have gone."""
        processes = [*self.processes, *(resolve(target) for target in targets if not isinstance(target, str))]
        patterns = [*self.patterns, *(target for target in targets if isinstance(target, str))]
        return Protection([process for process in processes if process and process.is_alive()], patterns)

    def covers(self, process: Process) -> bool:
        return process in self.processes or bool(self._compiled.matching(process))
