"""A run's two state files: where they are, whether they can be trusted, and how they are changed."""

from __future__ import annotations

import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .._base.calls import within
from .._base.deadline import Deadline
from .._native import Process
from . import state_format
from .run_record import Run, claim_text, is_reapers, run_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")

FOLDER_HELP = "default: $ARTIFACT_ROOT/run_state, else reaper in $XDG_STATE_HOME or ~/.local/state"
_STORAGE_TIME = 10.0


def default_folder() -> str:
    if root := os.environ.get("ARTIFACT_ROOT"):
        return os.path.join(root, "run_state")
    home = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(home if os.path.isabs(home) else os.path.expanduser("~/.local/state"), "reaper")


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_mtime_ns


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)


def _refuse_if_planted(path: str, status: os.stat_result) -> None:
    for each in (os.lstat(path), status):
        if each.st_uid not in (0, os.geteuid()):
            raise ValueError(f"it belongs to user {each.st_uid}, who could have planted it")
    if status.st_mode & stat.S_IWOTH:
        raise ValueError("any user can write to it; check it, then chmod o-w it")
    folder = os.stat(os.path.dirname(path))
    if folder.st_mode & stat.S_IWOTH and not folder.st_mode & stat.S_ISVTX:
        raise ValueError("any user can replace the files in its folder; check it, then chmod o-w the folder")
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")


class StateFiles:
    """Storage may be a hung network file system, so every method has a deadline."""

    def __init__(self, pid_path: str, *, owns_env: bool) -> None:
        self.pid_path = os.path.abspath(pid_path)
        self.env_path = self.pid_path.removesuffix(".pid") + ".env"
        self.folder = os.path.dirname(self.pid_path)
        self._owns_env = owns_env
        """Beside a pid file that was named by its path, an env file may be somebody's settings."""
        self._versions: dict[str, tuple[int, int]] = {}

    @classmethod
    def named(cls, name: str, folder: str | None) -> StateFiles:
        if not name.strip() or "/" in name or not name.isprintable():
            raise ValueError(f"{name!r} is not a run's name: it must be printable, and have no slash")
        return cls(os.path.join(folder or default_folder(), f"{name}.pid"), owns_env=True)

    def _in_time(self, action: Callable[[], T]) -> T:
        return within(_STORAGE_TIME, f"the file system of {self.folder}", action)

    def _load(self, path: str, parse: Callable[[bytes, float], T]) -> T | None:
        try:
            with open(path, "rb", opener=_open_without_waiting) as file:
                status = os.fstat(file.fileno())
                _refuse_if_planted(path, status)
                self._versions[path] = _version(status)
                return parse(file.read(state_format.LARGEST + 1), status.st_mtime)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def read(self, *, claims_too: bool = False) -> Run | None:
        """None if there is no pid file. A claim is an env file alone, of a run that is just starting."""
        return self._in_time(lambda: self._read(claims_too))

    def _read(self, claims_too: bool) -> Run | None:
        found = self._load(self.pid_path, lambda content, written: (state_format.parse_pid(content), written))
        if not found and not claims_too:
            return None
        pid, written = found or (None, 0.0)

        def parse(content: bytes, env_written: float) -> Run | None:
            if not self._owns_env and not is_reapers(content):
                del self._versions[self.env_path]
                return None
            return Run(pid, written, state_format.parse_env(content), env_written)

        return self._load(self.env_path, parse) or (Run(pid, written, {}) if found else None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other commands on this host from changing the folder's files meanwhile."""
        folder = self._in_time(lambda: os.open(self.folder, os.O_RDONLY))

        def lock() -> bool:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # Some file systems have no locks; `claim` is still exclusive.
                return not isinstance(error, BlockingIOError)
            return True

        try:
            if not self._in_time(lambda: Deadline(_STORAGE_TIME / 2).wait_until(lock)):
                raise TimeoutError(f"{self.folder} stays locked by another process")
            yield
        finally:
            os.close(folder)

    def remove(self) -> None:
        """Removes the files that were read or written, but not those of a newer run of the same name."""

        def remove() -> None:
            for path, version in self._versions.items():
                with suppress(FileNotFoundError):
                    if _version(os.stat(path)) == version:
                        os.unlink(path)

        self._in_time(remove)

    def make_folder(self) -> None:
        self._in_time(lambda: os.makedirs(self.folder, 0o755, exist_ok=True))

    def claim(self) -> None:
        """Raises FileExistsError if another run, perhaps on another host, was first."""
        self._in_time(lambda: self._write(self.env_path, claim_text(), os.link))

    def record(self, pid: int, process: Process | None, mark: int | None) -> None:
        self._in_time(lambda: self._write(self.env_path, run_text(pid, process, mark), os.replace))
        self._in_time(lambda: self._write(self.pid_path, f"{pid}\n", os.replace))

    def _write(self, path: str, text: str, publish: Callable[[str, str], None]) -> None:
        draft = os.path.join(self.folder, f".draft-{os.urandom(8).hex()}")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "w") as file:
                file.write(text)
            version = _version(os.stat(draft))
            _refuse_if_planted(draft, os.stat(draft))
            publish(draft, path)
            self._versions[path] = version
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
