"""Reads a run's state files as people write them. They are never executed."""

from __future__ import annotations

import re

LARGEST = 64 << 10
_ASSIGNMENT = re.compile(r"(?:export\s+|declare\s+(?:-\w+\s+)*|readonly\s+)?([A-Za-z_]\w*)\s*=(.*)")
_VALUE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^\s"'#;]*))\s*(?:;\s*)?(?:#.*)?""")
_LARGEST_PID = 1 << 22


def _lines(content: bytes) -> list[tuple[int, str]]:
    if len(content) > LARGEST:
        raise ValueError(f"it is larger than {LARGEST >> 10} KiB, which no state file is")
    if b"\0" in content:
        raise ValueError("it is not plain text; save it as UTF-8")
    lines = enumerate(map(str.strip, content.decode("utf-8-sig", "replace").splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def _value(text: str) -> str | None:
    found = _VALUE.fullmatch(text.strip())
    return "".join(filter(None, found.groups())).strip() if found else None


def process_id(text: str, what: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,20}", text):
        raise ValueError(f"{text[:40]!r} is not a {what}")
    if not 1 < int(text) <= _LARGEST_PID:
        raise ValueError(f"{int(text)} is not a {what} that may be signalled")
    return int(text)


def parse_pid(content: bytes) -> int | None:
    """None for a file with nothing in it."""
    pids = set()
    for _, line in _lines(content):
        assigned = _ASSIGNMENT.fullmatch(line)
        text = _value(assigned[2] if assigned and assigned[1].upper() == "PID" else line)
        if text != "":
            pids.add(process_id(line if text is None else text, "pid"))
    if len(pids) > 1:
        raise ValueError(f"it holds {len(pids)} pids, and should hold one")
    return pids.pop() if pids else None


def parse_env(content: bytes) -> dict[str, str]:
    """PGID and reaper's own variables, unless they are empty. As in a shell, the last assignment counts."""
    lines = [(number, line, _ASSIGNMENT.fullmatch(line)) for number, line in _lines(content)]
    variables = {}
    for number, line, assigned in lines:
        name = assigned[1].upper() if assigned else ""
        if name == "PGID" or name.startswith("REAPER_"):
            if (value := _value(assigned[2] if assigned else "")) is None:
                raise ValueError(f"line {number}: cannot read the value of {name} in {line[:60]!r}")
            variables[name] = value
        elif re.search(r"(?:^|[\s;])PGID\b\s*[=:\d]", line, re.IGNORECASE) and not re.search(
            r"""["'#]""", line
        ):
            raise ValueError(f"line {number}: write PGID=NUMBER on a line of its own, not {line[:60]!r}")
    if lines and not any(assigned for _, _, assigned in lines):
        raise ValueError(f"line {lines[0][0]}: expected KEY=VALUE, not {lines[0][1][:60]!r}")
    return {name: value for name, value in variables.items() if value}
