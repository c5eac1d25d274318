"""Words that were meant for one of sweep's options, but would be taken as process patterns."""

from __future__ import annotations

from .._sweep.presets import PRESETS
from .parser import SECONDS

_LONG_UNITS = ("secs", "second", "seconds", "mins", "minute", "minutes", "hour", "hours", "day", "days")
_REPEAT = "repeat the option for each value"


def refuse_strays(words: list[str], patterns: list[str]) -> None:
    """Every option takes one word, so in `--gpu 0 1` the `1` would kill whatever has that digit."""
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for at, (option, value, word) in enumerate(zip(words, words[1:], words[2:], strict=False)):
        if word in patterns and not value.startswith("-"):
            others = set(words[:at] + words[at + 3 :])
            has_selector = bool(others & {"--preset", "--gpu", "--job"} or {*words[:at]} & {*patterns})
            if cure := _cure(option, word, has_selector=has_selector):
                raise ValueError(
                    f"{word!r} would be a process pattern, not part of {option}: {cure}, or put the pattern first"
                )


def _cure(option: str, word: str, *, has_selector: bool) -> str | None:
    """What to do instead, if `word` looks like more of the option's value."""
    if option == "--path" and word.startswith("/"):
        return f"quote a glob so that the shell does not expand it, {_REPEAT}"
    if option == "--gpu" and (word.strip(",").replace(",", "").isdecimal() or word.startswith("GPU-")):
        return "join the GPUs with commas and no blanks"
    if option == "--job" and word.isdecimal():
        return "name one job"
    if (option == "--preset" and word in (*PRESETS, "all")) or (option == "--exclude" and has_selector):
        return _REPEAT
    if option in ("--grace", "--kill-wait", "--older-than") and word.lower() in (*SECONDS, *_LONG_UNITS):
        return "write a duration as one word, such as 10m"
    return None
