"""Removes paths within a deadline."""

from __future__ import annotations

from .. import _native
from .calls import relay
from .deadline import Deadline
from .log import warn
from .report import Entry, Report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

NO_ANSWER = "its file system did not finish in time"
LEAST_TIME = 2.0
"""What file operations are allowed even when `kill_wait` is shorter."""


def explain(error: OSError) -> str:
    return NO_ANSWER if isinstance(error, TimeoutError) else str(error.strerror)


def remove_all(paths: Sequence[tuple[str, int | None]], seconds: float) -> list[str | None]:
    """Removes paths side by side, each only if it has the inode given. Returns why not, or None, for each."""
    deadline = Deadline(max(seconds, LEAST_TIME))

    def remove(target: tuple[str, int | None]) -> str | None:
        try:
            _native.remove(*target, deadline.left)
        except FileNotFoundError:
            pass
        except OSError as error:
            return explain(error)
        return None

    outcomes = relay("removal", paths, remove, deadline)
    return [outcomes.get(place, NO_ANSWER) for place in range(len(paths))]


def remove_after(paths: Sequence[str], seconds: float, report: Report) -> None:
    for path, problem in zip(paths, remove_all([(path, None) for path in paths], seconds), strict=True):
        if problem:
            report.errors.append(Entry(path, None, f"not removed: {problem}"))
            warn(str(report.errors[-1]))
        else:
            report.removed.append(path)
