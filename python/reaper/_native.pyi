"""The Rust core. Every call that reads /proc or waits releases the GIL."""

from collections.abc import Sequence
from typing import ClassVar, Final, final

__all__ = [
    "FIRST_MARK",
    "LARGEST_PID",
    "LAST_MARK",
    "NO_ANSWER",
    "SIGTERM",
    "VERSION",
    "Along",
    "Extent",
    "Fate",
    "Group",
    "JobCore",
    "Member",
    "Order",
    "Origin",
    "Patterns",
    "Process",
    "Role",
    "Scope",
    "Seen",
    "Sender",
    "Use",
    "Whom",
    "age_of",
    "become_subreaper",
    "children_of",
    "clear_tag",
    "contents",
    "descendants",
    "descriptors_of",
    "exe_of",
    "exists_within",
    "handles",
    "has_library",
    "holders",
    "identify",
    "identity_of",
    "ignores",
    "in_group",
    "in_session",
    "is_in_foreground",
    "is_kernel_thread",
    "is_local",
    "is_wedged",
    "lineage",
    "load_cmdlines",
    "mark_of",
    "marked",
    "parent_of",
    "remove",
    "scan",
    "send",
    "set_mark",
    "status_of",
    "stop_tag_of",
    "streams_of",
    "survey",
    "variables",
    "wait_for",
]

FIRST_MARK: Final[int]
LARGEST_PID: Final[int]
LAST_MARK: Final[int]
NO_ANSWER: Final[str]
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

# What the package itself asks of a process.
def identity_of(process: Process) -> tuple[int, int]:
    """The pid, and the clock ticks from boot to its start."""

def age_of(process: Process) -> float: ...
def status_of(process: Process) -> int | None:
    """As `waitpid` will give it, if the snapshot is of a zombie."""

def is_kernel_thread(process: Process) -> bool: ...
def is_in_foreground(process: Process) -> bool: ...
def is_wedged(process: Process) -> bool:
    """Whether reading the command line was given up."""

def handles(process: Process, signal: int) -> bool: ...
def ignores(process: Process, signal: int) -> bool: ...
def wait_for(process: Process, seconds: float) -> bool: ...
def send(process: Process, signal: int) -> None: ...
def parent_of(process: Process) -> Process | None: ...
def children_of(process: Process) -> list[Process]:
    """Zombies included."""

def exe_of(process: Process) -> str | None: ...
def streams_of(process: Process) -> tuple[str | None, list[str]]:
    """The pipes or files behind its standard input, and behind its output and error."""

def descriptors_of(process: Process) -> dict[int, str]:
    """What each leads to, as /proc names it."""

def mark_of(process: Process) -> int | None: ...
def set_mark(process: Process, mark: int | None) -> bool: ...
def stop_tag_of(process: Process) -> int | None:
    """The ladder's id, if a `stop` command has tagged it or the process that it was born from."""

def clear_tag(process: Process) -> bool: ...
def become_subreaper() -> bool: ...

# Finding processes, and asking many at once.
@final
class Patterns:
    def __new__(cls, patterns: Sequence[str]) -> Patterns:
        """Raises ValueError for one that is invalid, too large or matches everything."""
    def matching(self, process: Process) -> list[int]:
        """The places of the patterns that match."""
    def matching_comm(self, process: Process) -> list[int]: ...

@final
class Seen:
    """The processes that the scans which were given it have looked at. Later ones pass over them."""

    def __new__(cls) -> Seen: ...

def scan(
    patterns: Sequence[Patterns] = ..., uid: int | None = None, seen: Seen | None = None
) -> list[Process]:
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

# A job. src/job describes each of these choices.
@final
class Role:
    ORDINARY: ClassVar[Role]
    SHELL: ClassVar[Role]
    MAKE: ClassVar[Role]
    LAUNCHER: ClassVar[Role]
    SUPERVISOR: ClassVar[Role]
    HELPER: ClassVar[Role]
    SRUN: ClassVar[Role]
    CLEANER: ClassVar[Role]

@final
class Origin:
    ROOT: ClassVar[Origin]
    FOUND: ClassVar[Origin]

@final
class Along:
    DESCENDANTS: ClassVar[Along]
    ANCESTORS: ClassVar[Along]

@final
class Scope:
    NEAR_CALLER: ClassVar[Scope]
    YOUNGER_TREES: ClassVar[Scope]
    EVERYWHERE: ClassVar[Scope]

@final
class Group:
    WORKERS: ClassVar[Group]
    CLEANERS: ClassVar[Group]

@final
class Fate:
    UNTOUCHED: ClassVar[Fate]
    LATE: ClassVar[Fate]
    SIGNALLED: ClassVar[Fate]
    SIGNALLED_ELSEWHERE: ClassVar[Fate]
    KILLED: ClassVar[Fate]
    DENIED: ClassVar[Fate]
    IGNORED: ClassVar[Fate]

@final
class Sender:
    ORDINARY: ClassVar[Sender]
    STOP_COMMAND: ClassVar[Sender]
    SUPERVISOR: ClassVar[Sender]

@final
class Order:
    SAVERS_FIRST: ClassVar[Order]
    AFTER_INTERRUPT: ClassVar[Order]
    LEADER_FIRST: ClassVar[Order]
    ALL_AT_ONCE: ClassVar[Order]
    ALREADY_SENT: ClassVar[Order]

@final
class Whom:
    IN_TURN: ClassVar[Whom]
    EVERYBODY: ClassVar[Whom]

@final
class Member:
    @property
    def process(self) -> Process: ...
    @property
    def pid(self) -> int: ...
    @property
    def comm(self) -> str: ...
    @property
    def role(self) -> Role: ...
    @property
    def fate(self) -> Fate: ...
    @property
    def alive(self) -> bool: ...
    @property
    def mark(self) -> int | None: ...
    @property
    def status(self) -> int | None:
        """As `waitpid` gives it, where it could be read."""
    @property
    def waits_for(self) -> int | None:
        """The pid whose exit will make it its turn."""
    @property
    def interrupted(self) -> bool:
        """Its graceful signal is INT."""
    @property
    def catches(self) -> bool:
        """It has, or had, a handler for the graceful signal."""

@final
class JobCore:
    """The members of a job. Nothing before `begin` changes a process."""

    def __new__(cls, notable: Sequence[str] | None) -> JobCore:
        """`explore` asks about doubtful processes and those with a `notable` comm, or with None about all."""
    def add(self, process: Process, role: Role, origin: Origin) -> None: ...
    def exclude(self, process: Process, along: Along) -> None: ...
    def claim_mark(self, mark: int, uid: int | None) -> None: ...
    def claim_group(self, pgid: int) -> None: ...
    def search(self, scope: Scope) -> None: ...
    def rescan(self) -> None: ...
    def explore(self) -> tuple[list[Process], list[int]]:
        """Goes on with the pass. Returns the processes to add or exclude, and the marks that it has newly met."""
    def includes(self, identity: tuple[int, int]) -> bool: ...
    def members(self) -> list[Member]: ...
    def __len__(self) -> int: ...
    @property
    def hidden(self) -> list[int]: ...
    @property
    def settled(self) -> bool: ...
    def begin(self, id: int, sender: Sender, signal: int, order: Order, patience: float) -> None: ...
    @property
    def stop_in_charge(self) -> bool: ...
    def possible_wrappers(self) -> list[Process]: ...
    def signal(self, whom: Whom) -> list[Process]: ...
    def freeze(self) -> bool: ...
    def kill(self, group: Group, time_left: float) -> None: ...
    def wait(self, group: Group, slice: float) -> bool: ...
    def end(self) -> None: ...

# Files. src/files describes each of these choices.
@final
class Extent:
    EVERYTHING: ClassVar[Extent]
    ONLY_UNUSED: ClassVar[Extent]

@final
class Use:
    OPEN: ClassVar[Use]
    OPEN_OR_MAPPED: ClassVar[Use]
    SHARED_MEMORY: ClassVar[Use]

def has_library(name: str) -> bool: ...
def is_local(path: str) -> bool:
    """Whether it is on one of this node's own disks, or in its memory. It may block."""

def exists_within(path: str, seconds: float) -> bool:
    """Raises TimeoutError if its file system hangs."""

def identify(path: str) -> tuple[tuple[int, int, int], float]:
    """Its device, inode and generation, and when it was made."""

def survey(
    folder: str, names: Sequence[str], seconds: float
) -> list[
    tuple[
        tuple[int, float, float, int, str | None, list[tuple[str, int, tuple[int, int]]]] | None, str | None
    ]
]:
    """For each name its facts, or what prevented a look, or neither if it has gone."""

def remove(
    folder: str, inodes: Sequence[tuple[str, int]], extent: Extent, seconds: float
) -> list[str | None]:
    """For each name, why it is still there."""

def holders(
    paths: Sequence[tuple[str, Sequence[tuple[int, int]]]],
    how: Use,
    *,
    uid: int | None = None,
    pids: Sequence[int] | None = None,
) -> tuple[list[tuple[int, Process]], list[Process], list[Process]]:
    """Which processes use which of `paths` (by place), those that may not be asked, and those that are wedged.

    It asks the present holders of `pids`, or else the processes of `uid`, or else all. A path comes with the
    device and inode of each of its files; for a device file, with its number and 0.
    """
