"""`Reaper`: owns processes and running work, and ends them all on one ladder."""

from __future__ import annotations

import os
from _thread import RLock

from .._base.paths import checked_path
from .._base.process import is_a, one_or_many, refuse_untouchable
from .._base.report import Report
from .._job.job import Members
from .._job.ladder import Ladder
from .._job.policy import GRACE, KILL_WAIT, Policy, seconds
from .._job.sparing import Protection
from .._native import SIGTERM
from . import exit as _exit
from .children import AllChildren
from .guardian import guardian
from .in_process import Workload, check_callback
from .issuer import Custody, outside_mark, own_mark, relabel
from .registry import Register, gather
from .spawn import spawn_marked
from .tracked import ProcessWork, Work, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Callable, Iterable, Sequence
    from types import TracebackType
    from typing import Any, TypeVar

    from .._base.process import Target

    T = TypeVar("T")
    Function = TypeVar("Function", bound=Callable[..., object])
    PathLike = TypeVar("PathLike", bound=str | os.PathLike[str])

_EVERYTHING: Any = object()


class Reaper:
    """Ends what it has spawned or tracks: at `shutdown`, after a `with` block, or when its owner dies.

    Times are seconds, and 0 means not to wait. docs/executors.md describes each setting.
    """

    _supervisor = False
    _children: AllChildren | None

    def __init__(
        self,
        *,
        grace: float = GRACE,
        kill_wait: float = KILL_WAIT,
        cancel_wait: float = 5,
        signal: int | str = SIGTERM,
        force: bool = True,
        leader_first: bool = False,
        children: bool = False,
        protect: Iterable[Target | str] | Target | str = (),
        guard: bool = True,
        idle_timeout: float | None = None,
        suppress: Iterable[type[BaseException]] | type[BaseException] = (),
    ) -> None:
        self._policy = Policy(
            grace=grace,
            kill_wait=kill_wait,
            cancel_wait=cancel_wait,
            signal=signal,
            force=force,
            leader_first=leader_first,
        )
        self._protection = Protection().including(one_or_many(protect))
        self._guard = guard
        self._idle_timeout = None if idle_timeout is None else seconds("idle_timeout", idle_timeout)
        if idle_timeout is not None and not guard:
            raise ValueError("idle_timeout needs guard=True: it is the guardian that keeps the time")
        self._suppress = tuple(one_or_many(suppress))
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self._suppress):
            raise TypeError(f"suppress takes exception types, not {suppress!r}")
        self._start_afresh()
        if children:
            self._children = AllChildren()
            self._admit(self._children)

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = RLock()
        self._shutdown_lock = RLock()
        self._register = Register(lambda mark: self._open_custody().retire(mark))
        self._custody: Custody | None = None
        self._children = None
        self._callbacks: list[Callable[[], object]] = []
        self._paths: dict[str, None] = {}
        self._closed = False
        self._ladder: Ladder | None = None
        self.report: Report | None = None
        """What `shutdown` returned."""

    def spawn(self, args: Any, **options: Any) -> subprocess.Popen[Any]:
        """Starts a command as `subprocess.Popen` does, and tracks everything that it will ever start."""
        self._require_open()
        custody = self._open_custody()
        attempt = Work(None)
        attempt.mark = mark = custody.issue(own_mark())
        try:
            popen, marked = spawn_marked(args, mark, dict(options))
            work = ProcessWork(popen)
            work.mark = mark
            if work.root:
                custody.set_root(mark, work.root)
            if not marked:
                custody.note_refusal()
            self._admit(work)
        except BaseException:  # A Ctrl-C may come when the command has started, and is not yet on the list.
            self._make_ladder([attempt]).run()
            custody.retire(mark)
            raise
        return popen

    def track(
        self,
        target: T,
        *,
        name: str | None = None,
        cancel: Callable[[], object] | None = None,
        force: Callable[[], object] | None = None,
    ) -> T:
        """Takes charge of a process, pool, future or thread, and returns it.

        If it is still running, `cancel` is called in the cancel step and `force` in the forced step.
        """
        self._leave_parents_state()
        for function in (cancel, force):
            if function is not None:
                check_callback(function)
        work, known = self._look_up(target)
        work.name, work.cancel, work.force = name or work.name, cancel or work.cancel, force or work.force
        if not known:
            self._admit(work)
        self._require_open()
        return target

    def callback(self, function: Function, /, *args: object, **kwargs: object) -> Function:
        """Has `shutdown` call `function` once in the cancel step, the last registered first."""
        from functools import partial

        self._require_open()
        check_callback(function)
        bound = partial(function, *args, **kwargs)
        self._callbacks.append(bound if args or kwargs else function)
        return function

    def remove_after(self, path: PathLike) -> PathLike:
        """Has a file or folder deleted at shutdown, provided that nothing has survived. Returns `path`."""
        self._require_open()
        checked = checked_path(path)
        if checked not in self._paths:
            self._paths[checked] = None
            self._open_custody().add_path(checked)
        return path

    def protect(self, *targets: Iterable[Target | str] | Target | str) -> None:
        """Keeps processes, or those that match a pattern, and their descendants from ever being signalled."""
        self._leave_parents_state()
        named = [target for each in targets for target in one_or_many(each)]
        with self._lock:
            old, new = self._protection, self._protection.including(named)
            self._protection = new
            if self._custody:
                self._custody.protect(new.processes - old.processes, new.patterns[len(old.patterns) :])

    def release(self, target: object) -> None:
        """Lets something go for good, with its tree."""
        self._leave_parents_state()
        work, known = self._look_up(target)
        members = gather(Members(look_only=True), [work])
        marks = {process._mark() for process in members.look()}
        self.protect(*work.roots())
        if self._children:
            self._children.ignore(target)
        for mark in marks:
            if self._custody and mark in self._custody.marks:
                relabel(members, mark, outside_mark(mark))
        if known:
            self._register.forget(work)

    def touch(self) -> None:
        """Starts `idle_timeout` again. So do `spawn` and `track`."""
        self._leave_parents_state()
        if self._idle_timeout is not None and self._custody and not self._closed:
            guardian.finish_if_idle(self._custody.id, self._idle_timeout)

    def stop(self, target: object = _EVERYTHING) -> Report:
        """Runs the ladder on one thing, or on all. The Reaper stays open, with its callbacks and paths."""
        self._leave_parents_state()
        work = self._register.all() if target is _EVERYTHING else [self._look_up(target)[0]]
        report = self._make_ladder(work).run()
        for each in work:
            if each.spent() and not (report.abandoned and each.mark):
                self._register.forget(each)
        return report

    def shutdown(self) -> Report:
        """Runs the ladder on everything, once. Later and simultaneous calls return the same report."""
        self._leave_parents_state()
        self._closed = True
        with self._shutdown_lock:  # The ladder's deadlines bound the wait.
            if self.report:
                return self.report
            work, paths = self._register.all(), list(self._paths)
            self._ladder = ladder = self._ladder or self._make_ladder(work, self._callbacks, paths)
            try:
                return ladder.run()
            finally:
                self._close(ladder.report)

    async def ashutdown(self) -> Report:
        """`shutdown` without blocking the loop. If the task is cancelled, that takes effect afterwards."""
        from .asynchronous import finish_in_thread

        self._leave_parents_state()
        return await finish_in_thread(self.shutdown)

    def __enter__(self) -> Reaper:
        import threading

        self._require_open()
        _exit.watch(self, threading.current_thread())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        self.shutdown()
        return isinstance(error, self._suppress)

    async def __aenter__(self) -> Reaper:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        await self.ashutdown()
        return isinstance(error, self._suppress)

    def _leave_parents_state(self) -> None:
        """A forked child's copy is a new Reaper with the same settings."""
        if self._pid != os.getpid():
            _exit.open_reapers.pop(self, None)
            self._start_afresh()

    def _require_open(self) -> None:
        self._leave_parents_state()
        if self._closed:
            raise RuntimeError("this Reaper has been shut down")
        _exit.watch(self)

    def _open_custody(self) -> Custody:
        with self._lock:
            if not self._custody:
                guard = self._guard and not self._closed
                self._custody = Custody(self._policy, self._protection, guard=guard)
                self.touch()
            return self._custody

    def _look_up(self, target: object) -> tuple[Work, bool]:
        """The work that a target stands for, and whether it is already tracked."""
        work = wrap(target)
        if known := self._register.find(work):
            return known, True
        if work.root:
            refuse_untouchable([work.root])
        return work, False

    def _admit(self, work: Work) -> None:
        if not work.mark and not self._closed:
            work.take_custody(self._open_custody)
        if self._guard and is_a(work.target, "subprocess", "Popen"):
            for stream in filter(None, (work.target.stdout, work.target.stderr)):
                guardian.hold(stream)
        self._register.add(work)
        self.touch()
        if self._closed:  # A shutdown may have begun meanwhile, and have missed it.
            self._make_ladder([work]).run()
            self._register.forget(work)
        self._require_open()

    def _make_ladder(
        self, work: Sequence[Work], callbacks: Sequence[Callable[[], object]] = (), paths: Sequence[str] = ()
    ) -> Ladder:
        members = gather(Members(self._protection), work)
        if self._children and self._children in work:
            work = [*work, *(pool for pool in self._children.pools() if not self._register.find(pool))]
        return Ladder(self._policy, members, Workload(work, callbacks), paths, supervisor=self._supervisor)

    def _close(self, report: Report | None) -> None:
        if self.report or not report:
            return
        self.report = report
        self._register.clear()
        self._callbacks.clear()
        self._ladder = None
        _exit.open_reapers.pop(self, None)
        if self._children:
            self._children.close()
        if self._custody:
            self._custody.close(finished=not report.abandoned and len(report.removed) == len(self._paths))
