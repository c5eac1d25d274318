"""Who may come back to a preset's path, although nobody holds it now."""

from __future__ import annotations

import re
from collections.abc import Container
from functools import cached_property

from .. import _native
from .._job.programs import is_tracker
from .._native import Patterns, Process
from . import presets
from .suspects import framework_processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .files import Facts


class Owners:
    def __init__(self, gone: Container[Process]) -> None:
        self._gone = gone

    def of(self, path: str, glob: str, facts: Facts, *, held: bool) -> Process | None:
        """`held` says that a selected process was using it, which tells whose it was."""
        suspects = [process for process, globs in self._framework_paths.items() if glob in globs]
        if named := re.match(presets.NAMES_ITS_OWNER, path):
            suspects += [process for process in self._living if process.pid == int(named[1])]
        if glob in presets.MAY_BE_OWNED_BY and not held:
            suspects += [process for process in self._others[glob] if _since(process) <= facts["changed"]]
        return next((process for process in suspects if process.uid == facts["uid"]), None)

    @cached_property
    def _living(self) -> list[Process]:
        return [process for process in _native.scan(Patterns([])) if process not in self._gone]

    @cached_property
    def _framework_paths(self) -> dict[Process, list[str]]:
        frameworks = framework_processes(self._living, list(presets.PRESETS))
        return {process: presets.paths_of(names) for process, names in frameworks.items()}

    @cached_property
    def _others(self) -> dict[str, list[Process]]:
        patterns = {glob: Patterns([pattern]) for glob, pattern in presets.MAY_BE_OWNED_BY.items()}
        return {glob: list(filter(each.matching, self._living)) for glob, each in patterns.items()}


def _since(process: Process) -> float:
    """A tracker is started after the first file that it tracks, so its program's age counts."""
    return ((is_tracker(process) and process._parent()) or process).start_time
