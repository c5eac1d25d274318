"""The settings of a ladder, checked before anything is signalled."""

from __future__ import annotations

from .._native import SIGTERM

GRACE = KILL_WAIT = 30
"""The defaults, in seconds, for a job of the caller's own."""


class Policy:
    def __init__(
        self,
        *,
        grace: float,
        kill_wait: float,
        cancel_wait: float = 0,
        signal: int | str = SIGTERM,
        force: bool = True,
        leader_first: bool = False,
    ) -> None:
        self.grace = seconds("grace", grace)
        self.kill_wait = seconds("kill_wait", kill_wait)
        self.cancel_wait = seconds("cancel_wait", cancel_wait)
        self.signal = signal_number(signal)
        self.force = bool(force)
        self.leader_first = bool(leader_first)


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


def signal_name(number: int) -> str:
    if number == SIGTERM:
        return "SIGTERM"
    import signal

    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
