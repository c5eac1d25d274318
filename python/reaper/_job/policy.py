"""The settings of a ladder, checked before anything is signalled."""

from __future__ import annotations

from .._base.process import one_or_many
from .._native import SIGTERM, Patterns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

GRACE = KILL_WAIT = 30
"""The defaults, in seconds, for a job of the caller's own."""


class Policy:
    """How long a ladder waits, what it sends, and to whom. Records store its attributes by name."""

    def __init__(
        self,
        *,
        grace: float,
        kill_wait: float,
        cancel_wait: float = 0,
        signal: int | str = SIGTERM,
        force: bool = True,
        leader_first: bool = False,
        all_at_once: bool = False,
        launchers: Iterable[str] | str = (),
    ) -> None:
        self.grace = seconds("grace", grace)
        self.kill_wait = seconds("kill_wait", kill_wait)
        self.cancel_wait = seconds("cancel_wait", cancel_wait)
        self.signal = signal_number(signal)
        self.force = bool(force)
        self.leader_first = bool(leader_first)
        self.all_at_once = bool(all_at_once)
        if leader_first and all_at_once:
            raise ValueError("choose leader_first or all_at_once, not both")
        self.launchers = tuple(one_or_many(launchers))
        if not all(isinstance(pattern, str) for pattern in self.launchers):
            raise TypeError(f"launchers takes patterns, not {launchers!r}")
        Patterns(self.launchers)

    def replace(self, **changes: Any) -> Policy:
        """A copy with other settings. Choosing an order drops the one that was chosen before."""
        for name in changes.keys() - vars(self):
            raise TypeError(f"{name} is not a setting of the ladder: choose from {', '.join(vars(self))}")
        settings = vars(self).copy()
        if changes.get("leader_first") or changes.get("all_at_once"):
            settings.update(leader_first=False, all_at_once=False)
        return Policy(**settings | changes)


def seconds(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} is a number of seconds, not {value!r}")
    if not value >= 0:
        raise ValueError(f"{name} must be 0 or more seconds, not {value!r}")
    return float(value)


def signal_number(value: int | str) -> int:
    """Reads 15, "15", "TERM" and "sigterm"."""
    if value == SIGTERM:
        return SIGTERM
    import signal

    text = "" if isinstance(value, bool) else str(int(value) if isinstance(value, int) else value)
    name = "SIG" + text.strip().upper().removeprefix("SIG")
    number = int(text) if text.isdecimal() else signal.Signals.__members__.get(name, 0)
    if not 0 < number < signal.NSIG:
        raise ValueError(f"{value!r} is not a signal: try TERM, INT or 15")
    return int(number)
