"""Words that were meant for one of sweep's options, but would be taken as process patterns."""

from __future__ import annotations

import re
from itertools import takewhile

from .._sweep.presets import PRESETS

_DURATION = (
    r"[\d.]*(ms|s|sec(ond)?s?|m|min(ute)?s?|h|h(ou)?rs?|d|days?|w|weeks?)",
    "write one word, as in 90m",
)
_SECOND_VALUES = {
    "--exclude": (r".*", "repeat the option for each"),
    "--gpu": (r"[\d,-]+|,?GPU-.*", "join the GPUs with commas and no blanks"),
    "--grace": _DURATION,
    "--job": (r"[\d,]+", "name one job"),
    "--kill-wait": _DURATION,
    "--older-than": _DURATION,
    "--path": (r"/.*", "repeat the option for each, with its glob in quotes"),
    "--preset": (rf"(,|all|{'|'.join(PRESETS)})+", "repeat the option for each"),
}
"""What more of an option's value looks like, and what to do instead."""


def refuse_strays(words: list[str], patterns: list[str]) -> None:
    """Every option takes one word, so in `--gpu 0 1` the `1` would kill whatever has that digit."""
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for at, option in enumerate(words):
        following = list(takewhile(patterns.__contains__, words[at + 2 :]))
        if option not in _SECOND_VALUES or not following or words[at + 1] == "--":
            continue
        if option == "--exclude" and following == patterns and not {"--gpu", "--job", "--preset"} & {*words}:
            continue  # Nothing else selects processes, so these are what it excludes from.
        looks_like, cure = _SECOND_VALUES[option]
        if re.fullmatch(looks_like, following[0], re.IGNORECASE):
            mistake = f"{following[0]!r} would be a process pattern, not part of {option}"
            raise ValueError(f"{mistake}: {cure}; or put the pattern first")
