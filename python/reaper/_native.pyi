"""The Rust core. Every call that reads /proc or waits releases the GIL."""

from collections.abc import Sequence
from typing import ClassVar, Final, final

__all__ = [
    "FIRST_MARK",
    "LARGEST_PID",
    "LAST_MARK",
    "SIGTERM",
    "VERSION",
    "Patterns",
    "Process",
    "Role",
    "Survey",
    "Tree",
    "contents",
    "descendants",
    "has_library",
    "holders",
    "in_group",
    "in_session",
    "lineage",
    "load_cmdlines",
    "marked",
    "recover_number",
    "remove",
    "scan",
    "survey",
    "variables",
]

FIRST_MARK: Final[int]
LARGEST_PID: Final[int]
LAST_MARK: Final[int]
SIGTERM: Final[int]
VERSION: Final[str]

@final
class Process:
    """A snapshot of a process, and its identity: a stale one never stands for a stranger on its pid."""

    def __new__(cls, pid: int) -> Process:
        """Raises ProcessLookupError if there is none, and PermissionError if /proc hides it."""
    @property
    def pid(self) -> int: ...
    @property
    def ppid(self) -> int: ...
    @property
    def pgid(self) -> int: ...
    @property
    def sid(self) -> int: ...
    @property
    def uid(self) -> int:
        """The effective user."""
    @property
    def state(self) -> str:
        """The letter that ps shows: R, S, D, T, Z and so on."""
    @property
    def comm(self) -> str: ...
    @property
    def cmdline(self) -> tuple[str, ...]:
        """Read by `find`, otherwise on first use. Empty if the process had gone by then, or is wedged."""
    @property
    def start_time(self) -> float:
        """Seconds since 1970."""
    @property
    def rss(self) -> int:
        """Resident memory in bytes."""
    def is_alive(self) -> bool:
        """Whether this very process is running now. A zombie is not."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    @property
    def _age(self) -> float: ...
    @property
    def _identity(self) -> tuple[int, int]:
        """The pid, and the clock ticks from boot to its start."""
    @property
    def _kernel_thread(self) -> bool: ...
    @property
    def _wedged(self) -> bool:
        """Whether reading the command line was given up."""
    def _handles(self, signal: int) -> bool: ...
    def _wait(self, seconds: float) -> bool: ...
    def _parent(self) -> Process | None: ...
    def _exe(self) -> str | None: ...
    def _streams(self) -> tuple[str | None, list[str]]:
        """The pipes or files behind its standard input, and behind its output and error."""
    def _descriptors(self) -> dict[int, str]:
        """What each leads to, as /proc names it."""
    def _mark(self) -> int | None: ...
    def _set_mark(self, mark: int | None) -> bool: ...

@final
class Patterns:
    def __new__(cls, patterns: Sequence[str]) -> Patterns:
        """Raises ValueError for one that is invalid, too large or matches everything."""
    def matching(self, process: Process, comm_only: bool = False) -> list[int]:
        """The places of the patterns that match."""

@final
class Role:
    ORDINARY: ClassVar[Role]
    SHELL: ClassVar[Role]
    RELAY: ClassVar[Role]
    LAST: ClassVar[Role]

@final
class Tree:
    """The members of a job: see src/tree."""

    def __new__(cls, notable: Sequence[str] | None, ladder: int | None, hold: bool) -> Tree:
        """`explore` asks about processes whose comm starts with a `notable` name, or with None about all.

        Members are tagged with the 32-bit id `ladder`; with None the tree only looks.
        """
    def add(self, process: Process, role: Role, root: bool) -> None: ...
    def spare(self, process: Process) -> None: ...
    def shield(self, process: Process) -> None: ...
    def add_mark(self, mark: int, uid: int | None) -> None: ...
    def add_group(self, pgid: int) -> None: ...
    def look_around_caller(self) -> None: ...
    def look_everywhere(self) -> None: ...
    def rescan(self) -> None: ...
    def explore(self) -> list[Process]: ...
    def take_new_marks(self) -> list[int]: ...
    def includes(self, identity: tuple[int, int]) -> bool: ...
    def __len__(self) -> int: ...
    @property
    def settled(self) -> bool: ...
    @property
    def held(self) -> bool: ...
    def signal(self, signal: int, leader_first: bool, drain: float) -> None: ...
    def freeze(self) -> bool: ...
    def kill(self, last: bool, time_left: float) -> None: ...
    def wait(self, last: bool, slice: float) -> bool: ...
    def untag(self) -> None: ...
    def living(self) -> list[Process]: ...
    def denied(self) -> list[int]: ...
    def hidden(self) -> list[int]: ...
    def ended(self) -> tuple[list[tuple[int, str]], list[tuple[int, str]], list[tuple[int, str]]]:
        """The pid and comm of those that went with no signal, after the graceful one, and after SIGKILL."""

@final
class Survey:
    @property
    def uid(self) -> int: ...
    @property
    def mode(self) -> int: ...
    @property
    def inode(self) -> int: ...
    @property
    def modified(self) -> float:
        """The latest modification of anything in it."""
    @property
    def changed(self) -> float:
        """Its own ctime."""
    @property
    def bound(self) -> bool: ...
    @property
    def bytes(self) -> int: ...
    @property
    def obstacle(self) -> str | None: ...
    @property
    def precious(self) -> str | None: ...
    @property
    def files(self) -> list[tuple[int, int]]:
        """The device and inode of all that is in it. For a device file, its number and 0."""

def scan(patterns: Patterns, uid: int | None = None) -> list[Process]:
    """The living processes that match (with no pattern, all), and those that are wedged."""

def in_group(pgid: int) -> list[Process]: ...
def in_session(sid: int) -> list[Process]: ...
def marked() -> list[Process]:
    """The living processes that carry any mark."""

def descendants(root: Process) -> list[Process]: ...
def lineage() -> list[Process]:
    """The caller, then its ancestors."""

def load_cmdlines(processes: Sequence[Process]) -> None:
    """Reads many command lines at the cost of one deadline."""

def contents(processes: Sequence[Process], file: str) -> list[str]:
    """One of each process's /proc files, which must be one that cannot block. Empty once it has gone."""

def variables(processes: Sequence[Process], names: Sequence[str]) -> list[list[str | None] | None]:
    """For each process the values of `names`, or None if its environment is unreadable, empty or wiped."""

def recover_number(processes: Sequence[Process], name: str) -> list[str | None]:
    """A numeric variable of each retitled process, from the copy of its environment on the heap."""

def has_library(name: str) -> bool: ...
def survey(path: str, precious: Patterns, seconds: float) -> Survey: ...
def remove(path: str, inode: int | None, seconds: float) -> None: ...
def holders(
    paths: Sequence[tuple[str, Sequence[tuple[int, int]]]],
    *,
    mappings: bool,
    uid: int | None = None,
    pids: Sequence[int] | None = None,
) -> tuple[list[tuple[int, Process]], list[Process]]:
    """Which processes use which of `paths` (by place), and those whose files could not be read.

    It asks the present holders of `pids`, or else the processes of `uid`, or else all.
    """
