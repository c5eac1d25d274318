"""The command line. Each command is a module with `describe(parser)` and `perform(arguments)`."""

from __future__ import annotations

import gc
import os
import sys
from importlib import import_module

from .._native import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_ABOUT = "Ends a job's processes: all of them, nothing else, within a known time."
_COMMANDS = {
    "sweep": "clean a node of leftover processes and their files",
    "stop": "end a run without losing its checkpoint",
    "run": "run a command, and leave nothing of it behind",
    "tree": "draw process trees",
}
_EXAMPLES = """
reaper sweep --dry-run
reaper sweep --preset vllm
reaper run --name train --detach -- torchrun train.py
reaper stop train
reaper tree torchrun
"""


def _dispatch(words: list[str]) -> int:
    from .._base.log import cause
    from . import output
    from .parser import BAD_USAGE, INTERRUPTED, Parser

    if not words or words[0] not in _COMMANDS:
        listing = "\n".join(f"  {name:7}{summary}" for name, summary in _COMMANDS.items())
        parser = Parser("reaper", f"{_ABOUT}\n\ncommands:\n{listing}", _EXAMPLES)
        parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="each has its own --help")
        parser.add_argument("--version", action="version", version=f"reaper {VERSION}")
        parser.parse_args(words[:1])
    command = import_module(f"{__name__}.{words[0]}")
    failure = getattr(command, "FAILURE", BAD_USAGE)
    parser = Parser(f"reaper {words[0]}", command.__doc__ or "", command.EXAMPLES, failure)
    command.describe(parser)
    try:
        return int(command.perform(parser.read(words[1:])))
    except (ValueError, OSError) as error:
        output.note(f"{parser.prog}: error: {cause(error)}")
        return failure
    except KeyboardInterrupt:
        return INTERRUPTED


def main() -> NoReturn:
    gc.set_threshold(100_000)  # Before the imports. Nearly all that a command makes, it keeps.
    # The commands flush as they write. Tearing the interpreter down would only add milliseconds.
    os._exit(_dispatch(sys.argv[1:]))
