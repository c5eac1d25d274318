"""How to start the programs that work for reaper: its native helper, and fresh interpreters."""

from __future__ import annotations

import os
import sys

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
HELPER = os.path.join(_PACKAGE, "reaper-helper")

_BOOT = (
    "import os, sys; sys.path[:] = [*filter(None, sys.path), *os.environ['REAPER_PATH'].split(':')]; "
    "from {} import main; main()"
)
_PASSED_ON = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PYTHONHOME")


def python(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `module.main` without the caller's start-up code."""
    path = [os.path.dirname(_PACKAGE), *filter(os.path.isabs, sys.path)]
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    environment.update(REAPER_PATH=":".join(path), PYTHONUTF8=str(sys.flags.utf8_mode))
    return [sys.executable, "-S", "-c", _BOOT.format(module)], environment


def above_stdio(descriptor: int) -> int:
    """In a program whose standard streams are closed, a new descriptor could be taken for one of them."""
    if descriptor > 2:
        return descriptor
    import fcntl

    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)
