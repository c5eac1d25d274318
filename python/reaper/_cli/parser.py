"""What the commands' arguments have in common: exit codes, help, and how values are spelt."""

from __future__ import annotations

import argparse
import re

from .._base import settings
from .._job.policy import signal_number
from . import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

DONE, NOTHING_TO_DO, STILL_THERE, BAD_USAGE, INTERRUPTED = 0, 1, 2, 3, 130
GRACE_HELP = "time from TERM to KILL"
FOLDER_HELP = "default: $ARTIFACT_ROOT/run_state, else reaper in $XDG_STATE_HOME or ~/.local/state"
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

    @property
    def option_names(self) -> set[str]:
        return {name for action in self._actions for name in action.option_strings}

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


def add_order(parser: argparse.ArgumentParser) -> None:
    """The options that say who gets the graceful signal. `order_of` reads them."""
    add = parser.add_mutually_exclusive_group().add_argument
    add("--leader-first", action="store_true", help="signal the workers only once the leader has gone")
    add("--all-at-once", action="store_true", help="signal every process together, as killpg does")
    what = "a program that kills on a timer, and so is signalled after its children"
    parser.add_argument("--launcher", action="append", default=[], metavar="PATTERN", help=what)


def order_of(arguments: argparse.Namespace) -> dict[str, Any]:
    settings.load()  # A mistake there is told now, and not in the middle of a stop.
    return {
        "leader_first": arguments.leader_first,
        "all_at_once": arguments.all_at_once,
        "launchers": arguments.launcher,
    }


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
