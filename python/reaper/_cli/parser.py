"""What the commands' arguments have in common: exit codes, help, and how values are spelt."""

from __future__ import annotations

import argparse
import re

from .._job.policy import signal_number
from . import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

DONE, NOTHING_TO_DO, STILL_THERE, BAD_USAGE, INTERRUPTED = 0, 1, 2, 3, 130
GRACE_HELP = "time from TERM to KILL"
PATTERN_HELP = "a regular expression for comm or command line"

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+) *([a-z]*)"
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1} | {
    letter + ending: 1024**power for power, letter in enumerate("kmgt", 1) for ending in ("", "b", "i", "ib")
}


# The commands speak English. Looking for translations of argparse's own words takes a twentieth of a run.
argparse._ = str  # type: ignore[attr-defined]


def _formatter(prog: str) -> argparse.HelpFormatter:
    """With no width it would import shutil to find one, at every start."""
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=26, width=80)


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, examples: str, failure: int = BAD_USAGE) -> None:
        super().__init__(
            prog=prog,
            description=description,
            epilog="examples:" + examples.rstrip().replace("\n", "\n  "),
            formatter_class=_formatter,
            allow_abbrev=False,
        )
        self._failure = failure

    def read(self, words: list[str]) -> argparse.Namespace:
        """Options and other words may come in any order, except where the rest is a command."""
        takes_command = any(action.nargs == argparse.REMAINDER for action in self._actions)
        return self.parse_args(words) if takes_command or "--" in words else self.parse_intermixed_args(words)

    def error(self, message: str) -> NoReturn:
        output.note(f"{self.prog}: error: {message}")
        output.note(f"Try '{self.prog} --help'.")
        raise SystemExit(self._failure)


def _scaled(text: str, units: dict[str, float] | dict[str, int], expected: str) -> float:
    found = re.fullmatch(_NUMBER, text.strip().lower(), re.ASCII)
    if not found or found[2] not in units or len(found[1]) > 20:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")
    return float(found[1]) * units[found[2]]


def duration(text: str) -> float:
    return _scaled(text, _SECONDS, "a duration such as 90, 1.5s, 10m or 2h")


def add_wait(group: argparse._ActionsContainer, option: str, default: float, what: str) -> None:
    group.add_argument(
        option, type=duration, default=default, metavar="D", help=f"{what} (default: {default}s)"
    )


def size(text: str) -> int:
    """Every unit is a power of 1024. A bare number is refused, because it could be bytes or MiB."""
    return int(_scaled(text, _BYTES, "a size with its unit, such as 500MiB or 2G"))


def path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("it is empty; is a shell variable unset?")
    return text


def signal(text: str) -> int:
    try:
        return signal_number(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
