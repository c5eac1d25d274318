"""Words that were meant for one of sweep's options, but would be taken as process patterns."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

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
    "--max-gpu-mem": (r"[kmgt]i?b?", "write one word, as in 500MiB"),
    "--older-than": _DURATION,
    "--path": (r"/.*", "repeat the option for each, with its glob in quotes"),
    "--port": (r"[\d,-]+", "join the ports with commas and no blanks"),
    "--preset": (
        r"(,|all|vllm|sglang|torch|ray|trtllm|prime-rl|multiprocessing)+",
        "repeat the option for each",
    ),
    "--user": (r".*", "name one user"),
}
"""What more of an option's value looks like, and what to do instead."""


def refuse_slips(words: list[str], patterns: list[str], options: Container[str]) -> None:
    """Every option takes one word, so in `--gpu 0 1` the `1` would kill whatever has that digit."""
    for pattern in patterns:
        if pattern.partition("=")[0] in options:
            raise ValueError(
                f"{pattern!r} would be a process pattern, as it comes after --: put it before that"
            )
        if pattern in ("dry-run", "help"):
            raise ValueError(f"{pattern!r} would be a process pattern: write --{pattern}")
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for option, value, following in zip(words, words[1:], words[2:], strict=False):
        if option in _SECOND_VALUES and value != "--" and following in patterns:
            looks_like, cure = _SECOND_VALUES[option]
            if re.fullmatch(looks_like, following, re.IGNORECASE | re.DOTALL):
                mistake = f"{following!r} would be a process pattern, not part of {option}"
                raise ValueError(f"{mistake}: {cure}; or put the pattern first")
