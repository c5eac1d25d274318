"""A run's two state files: where they are, whether they can be trusted, and how they are changed."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .._base.deadline import Deadline, call_with_deadline
from .._base.settings import open_without_waiting, refuse_if_planted
from .._native import is_local
from . import state_format
from .run_record import EXIT_STATUS, Run, claim_text, is_only_state, is_reapers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")

_STORAGE_TIME = 10.0


def default_folder() -> str:
    if root := os.environ.get("ARTIFACT_ROOT"):
        return os.path.join(root, "run_state")
    home = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(home if os.path.isabs(home) else os.path.expanduser("~/.local/state"), "reaper")


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_mtime_ns


class StateFiles:
    """NAME.pid and NAME.env. Storage may be a hung network file system, so every method has a deadline."""

    def __init__(self, pid_path: str, *, by_name: bool) -> None:
        self.pid_path = os.path.abspath(pid_path)
        self.env_path = self.pid_path.removesuffix(".pid") + ".env"
        self.folder = os.path.dirname(self.pid_path)
        self.env_is_users = False
        """An env file was read that holds, or may hold, somebody's settings. It is never removed or replaced."""
        self._by_name = by_name
        self._versions: dict[str, tuple[int, int]] = {}
        self._open_env: int | None = None

    @classmethod
    def named(cls, name: str, folder: str | None) -> StateFiles:
        if not name.strip() or "/" in name or not name.isprintable():
            raise ValueError(f"{name!r} is not a run's name: it must be printable, and have no slash")
        return cls(os.path.join(folder or default_folder(), f"{name}.pid"), by_name=True)

    def _in_time(self, action: Callable[[], T]) -> T:
        return call_with_deadline(_STORAGE_TIME, f"the file system of {self.folder}", action)

    def _load(self, path: str, parse: Callable[[bytes, float], T]) -> T | None:
        try:
            with open(path, "rb", opener=open_without_waiting) as file:
                status = os.fstat(file.fileno())
                refuse_if_planted(path, status)
                self._versions[path] = _version(status)
                content = file.read(state_format.LARGEST + 1)
                if path == self.env_path and is_reapers(content):
                    self._open_env = os.dup(file.fileno())
                return parse(content, status.st_mtime)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def read(self, *, claims_too: bool = False) -> Run | None:
        """None if there is no pid file. A claim is an env file alone, of a run that is just starting."""
        return self._in_time(lambda: self._read(claims_too))

    def _read(self, claims_too: bool) -> Run | None:
        found = self._load(
            self.pid_path, lambda content, written: (*state_format.parse_pid_file(content), written)
        )
        if not found and not claims_too:
            return None
        pids, hosts, written = found or ([], {}, 0.0)

        def parse(content: bytes, env_written: float) -> Run | None:
            # Beside a pid file that was named by its path, an env file is no part of the state.
            variables = state_format.parse_env(content) if self._by_name or is_reapers(content) else None
            in_state_folder = self.folder == os.path.abspath(default_folder())
            is_state = variables is not None and (
                is_only_state(variables) or (in_state_folder and "PGID" in variables)
            )
            if not is_reapers(content) and not (is_state and found):
                self.env_is_users = True
                del self._versions[self.env_path]
            return None if variables is None else Run(pids, written, hosts, variables, env_written)

        run = self._load(self.env_path, parse) or (Run(pids, written, hosts, {}) if found else None)
        if run and run.pids and not run.names_host:
            run.may_be_foreign = not is_local(self.pid_path)
        return run

    def pids_of_other_runs(self) -> set[int]:
        """Those in the folder's other pid files."""

        def read() -> set[int]:
            pids: set[int] = set()
            for path in (
                os.path.join(self.folder, name) for name in os.listdir(self.folder) if name.endswith(".pid")
            ):
                with suppress(OSError, ValueError), open(path, "rb", opener=open_without_waiting) as file:
                    pids.update(state_format.parse_pid_file(file.read(state_format.LARGEST + 1) or b"")[0])
            return pids

        return self._in_time(read)

    def exit_status(self) -> int | None:
        """What `run` has added to the env file that was read, even if it has removed the file since."""
        if (descriptor := self._open_env) is None:
            return None
        content = self._in_time(lambda: os.pread(descriptor, state_format.LARGEST, 0))
        status = state_format.parse_env(content).get(EXIT_STATUS, "")
        return int(status) if status.removeprefix("-").isdecimal() else None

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
            if self._open_env is not None:  # It may have been added to.
                self._versions[self.env_path] = _version(os.fstat(self._open_env))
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

    def record(self, pid: int, env_text: str) -> None:
        def record() -> None:
            self._write(self.env_path, env_text, os.replace)
            self._open_env = os.open(self.env_path, os.O_RDWR | os.O_APPEND)
            self._write(self.pid_path, f"{pid}\n", os.replace)

        self._in_time(record)

    def record_exit(self, status: int) -> None:
        if (descriptor := self._open_env) is not None:
            self._in_time(lambda: os.write(descriptor, f"{EXIT_STATUS}={status}\n".encode()))

    def _write(self, path: str, text: str, publish: Callable[[str, str], None]) -> None:
        draft = os.path.join(self.folder, f".draft-{os.urandom(8).hex()}")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "w") as file:
                file.write(text)
            version = _version(os.stat(draft))
            refuse_if_planted(draft, os.stat(draft))
            publish(draft, path)
            self._versions[path] = version
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
