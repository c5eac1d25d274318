"""Reads a run's state files as people write them. They are never executed."""

from __future__ import annotations

import re

from .._native import LARGEST_PID

LARGEST = 64 << 10
_PID_LINE = re.compile(
    r"""(?i)(?:(?:export\s+)?PID\s*=\s*)?(["']?)\s*([^\s"'#;]*)\s*\1\s*(?:;\s*)?(?:#.*)?"""
)
_TOKEN = re.compile(
    r"""\#.*
    | (?P<name>[A-Za-z_]\w*) [ \t]* = (?:[ \t]+(?=["'\d-]))?
      (?: "(?P<double>(?:[^"\\]|\\.)*)" | '(?P<single>[^']*)' | (?P<bare>[^\s;]*) )
    | [^\s;]+ | [\n;]""",
    re.VERBOSE,
)


def _lines(content: bytes) -> list[str]:
    if len(content) > LARGEST:
        raise ValueError(f"it is larger than {LARGEST >> 10} KiB, which no state file is")
    if b"\0" in content:
        raise ValueError("it is not plain text; save it as UTF-8")
    lines = (" ".join(line.split()) for line in content.decode("utf-8-sig", "replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def process_id(text: str, what: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,20}", text):
        raise ValueError(f"{text[:40]!r} is not a {what}")
    if not 1 < int(text) <= LARGEST_PID:
        raise ValueError(f"{int(text)} is not a {what} that may be signalled")
    return int(text)


def parse_pid(content: bytes) -> int | None:
    """None for a file with nothing in it."""
    texts = [found[2] if (found := _PID_LINE.fullmatch(line)) else line for line in _lines(content)]
    pids = {process_id(text, "pid") for text in texts if text}
    if len(pids) > 1:
        raise ValueError(f"it holds {len(pids)} pids, and should hold one")
    return pids.pop() if pids else None


def parse_env(content: bytes) -> dict[str, str]:
    """The variables that matter here, unless they are empty. As in a shell, the last assignment counts."""
    text = "\n".join(_lines(content))
    variables, any_assignment, in_prose = {}, False, False
    for token in _TOKEN.finditer(text):
        name = (token["name"] or "").upper()
        if token[0] in ("\n", ";"):
            in_prose = False
        elif not name:  # As in a shell, nothing after a plain word is an assignment.
            in_prose |= token[0] not in ("declare", "export", "readonly", "-x")
        elif not in_prose:
            any_assignment = True
            if name in ("PGID", "HOST", "HOSTNAME") or name.startswith("REAPER_"):
                variables[name] = (token["double"] or token["single"] or token["bare"] or "").strip()
    if stray := re.search(r"^PGID[ \t:]+\d.*", text, re.IGNORECASE | re.MULTILINE):
        raise ValueError(f"write PGID=NUMBER, not {stray[0][:60]!r}")
    if text and not any_assignment:
        raise ValueError(f"expected KEY=VALUE, not {text.splitlines()[0][:60]!r}")
    return {name: value for name, value in variables.items() if value}


def host(variables: dict[str, str]) -> str | None:
    """The node that a script has recorded. HOST is often only the address that a server listens on."""
    short = variables.get("HOST", "")
    name = variables.get("HOSTNAME") or ("" if "." in short else short)
    return name if re.fullmatch(r"(?i)(?!localhost\b)[a-z][\w.-]*", name) else None
