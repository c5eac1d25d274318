"""Reads a run's state files as people write them. They are never executed."""

from __future__ import annotations

import re

from .._native import LARGEST_PID

LARGEST = 64 << 10
HOST_NAMES = ("HOST", "HOSTNAME", "NODE", "NODENAME", "SLURMD_NODENAME")
_PID_LINE = r"""(?i)(?:(?:export\s+)?PIDS?\s*[=:]\s*)?(["']?)\s*([^"'#;]*?)\s*\1\s*(?:;\s*)?(?:#.*)?"""
_TOKEN = r"""(?x)\#.*
    | (?P<name>[A-Za-z_]\w*) [ \t]* = (?:[ \t]+(?=["'\d-]|[^\s=]+(?:$|\n|[ ]\#)))?
      (?: "(?P<double>(?:[^"\\]|\\.)*)" | '(?P<single>[^']*)' | (?P<bare>[^\s;]*) )
    | [^\s;]+ | [\n;]"""
_HOST_LINE = rf"""(?im)^(?:export )?({"|".join(HOST_NAMES)})(?: ?: ?| )["']?([\w.:-]+)["']?,?(?: ?#.*)?$"""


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


def parse_pid_file(content: bytes) -> tuple[list[int], dict[str, str]]:
    """The pids, and any host that is recorded with them.

    A file is a list of pids, or JSON with a `pid` key, or a pid with other details below it. In the last
    kind, a number among the details is a port or a time.
    """
    lines = _lines(content)
    if lines and lines[0].startswith(("{", "[")):
        return _parse_json("\n".join(lines))
    rows = [
        re.findall(r"[^\s,]+", found[2] if (found := re.fullmatch(_PID_LINE, line)) else line)
        for line in lines
    ]
    is_list = all(
        word.isascii() and word.isdecimal() and int(word[:20]) <= LARGEST_PID for row in rows for word in row
    )
    words = [word for row in (rows if is_list else rows[:1]) for word in row]
    return list(dict.fromkeys(process_id(word, "pid") for word in words)), {} if is_list else _variables(
        lines[1:]
    )[0]


def _parse_json(text: str) -> tuple[list[int], dict[str, str]]:
    import json

    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError(f"{text[:40]!r} is neither a pid nor sound JSON") from None
    fields = (
        {key.upper(): value for key, value in document.items()}
        if isinstance(document, dict)
        else {"PID": document}
    )
    if "PID" not in fields:
        raise ValueError('it is JSON with no "pid" key')
    pids = fields["PID"] if isinstance(fields["PID"], list) else [fields["PID"]]
    hosts = {name: fields[name] for name in HOST_NAMES if isinstance(fields.get(name), str)}
    return list(dict.fromkeys(process_id(str(pid), "pid") for pid in pids)), hosts


def parse_env(content: bytes) -> dict[str, str]:
    """The variables that are not empty, by their names in capitals. As in a shell, the last assignment counts."""
    lines = _lines(content)
    variables, any_assignment = _variables(lines)
    if stray := re.search(r"(?im)^PGID[ \t:]+\d.*", "\n".join(lines)):
        raise ValueError(f"write PGID=NUMBER, not {stray[0][:60]!r}")
    if lines and not any_assignment and not variables:
        raise ValueError(f"expected KEY=VALUE, not {lines[0][:60]!r}")
    return variables


def _variables(lines: list[str]) -> tuple[dict[str, str], bool]:
    """A host is also read from `HOST: NAME` and `HOST NAME`, since missing one would signal a stranger."""
    text = "\n".join(lines)
    variables = {name.upper(): value for name, value in re.findall(_HOST_LINE, text)}
    any_assignment = in_prose = False
    for token in re.finditer(_TOKEN, text):
        if token[0] in ("\n", ";"):
            in_prose = False
        elif not token["name"]:  # As in a shell, nothing after a plain word is an assignment.
            in_prose |= token[0] not in ("declare", "export", "readonly", "-x")
        elif not in_prose:
            any_assignment = True
            variables[token["name"].upper()] = (
                token["double"] or token["single"] or token["bare"] or ""
            ).strip()
    return {name: value for name, value in variables.items() if value}, any_assignment
