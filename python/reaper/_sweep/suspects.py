"""What a sweep's selectors point at, before any rule for sparing. Each comes with its reason."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from .. import _native
from .._native import Patterns, Process
from .origins import Origins
from .presets import ANY_PYTHON, PRESETS
from .request import Request


@lru_cache(maxsize=4)
def _compiled(*patterns: str) -> Patterns:
    """The presets take a millisecond to compile, and one sweep asks for them several times."""
    return Patterns(patterns)


def _scan_patterns(names: Sequence[str]) -> list[str]:
    """The presets' patterns, and last that of the processes whose environment has a say."""
    patterns = [PRESETS[name].pattern for name in names]
    return [*patterns, ANY_PYTHON] if any(PRESETS[name].variable for name in names) else patterns


def framework_processes(processes: Sequence[Process], names: Sequence[str]) -> dict[Process, list[str]]:
    """Those of `processes` that belong to any of the named presets, with the names."""
    if not processes or not names:
        return {}
    patterns = _compiled(*_scan_patterns(names))
    places = {process: found for process in processes if (found := patterns.matching(process))}
    frameworks = {each: [names[at] for at in found if at < len(names)] for each, found in places.items()}
    pythons = [process for process, found in places.items() if len(names) in found]
    variables = {name: variable for name in names if (variable := PRESETS[name].variable)}
    for process, values in zip(pythons, _native.variables(pythons, list(variables.values())), strict=True):
        frameworks[process] += [name for name, value in zip(variables, values or (), strict=False) if value]
    return {process: found for process, found in frameworks.items() if found}


def matching(request: Request) -> tuple[dict[Process, str], list[Process]]:
    """What the patterns and presets match, and the wedged processes that might."""
    if not (request.patterns or request.presets):
        return {}, []
    found = _native.scan(_compiled(*request.patterns, *_scan_patterns(request.presets)), request.uid)
    suspects = {p: f"preset {names[0]}" for p, names in framework_processes(found, request.presets).items()}
    patterns = _compiled(*request.patterns)
    for process in found:
        if places := patterns.matching(process):
            suspects[process] = f"matches '{request.patterns[places[0]]}'"
    return suspects, [process for process in found if process._wedged and process not in suspects]


def in_job(request: Request, origins: Origins) -> dict[Process, str]:
    everything = _native.scan(Patterns([]), request.uid)
    origins.load(everything)
    return {each: f"in Slurm job {request.job}" for each in everything if origins[each].job == request.job}
