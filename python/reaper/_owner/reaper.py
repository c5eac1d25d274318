"""`Reaper`: owns processes and running work, and ends them all on one ladder.

It keeps a `Registry` of what it tracks, and a `MarkIssuer` for the marks and the records. To stop any of
that, it makes a `Job` of the processes and an `InProcessWork` of the rest, and hands both to a `Ladder`.
"""

from __future__ import annotations

import os
from _thread import RLock, get_ident

from .._base.deadline import Deadline
from .._base.process import one_or_many, refuse_untouchable
from .._base.report import Entry, Report
from .._job.job import Job
from .._job.ladder import SETTLE, Ladder
from .._job.outcome import warn_of_abandoned
from .._job.policy import GRACE, KILL_WAIT, Policy, seconds
from .._job.sparing import Protection, Sparing
from .._native import SIGTERM, Order, identity_of, mark_of
from . import exit
from .guardian import Timer, guardian
from .in_process import InProcessWork, check_callback
from .registry import Registry
from .tracked import Tracked, TrackedProcess
from .wrap import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio.subprocess
    import subprocess
    from collections.abc import Callable, Iterable, Sequence
    from types import TracebackType
    from typing import Any, TypeVar

    from .._base.process import Target
    from .children import AllChildren
    from .issuer import MarkIssuer

    T = TypeVar("T")
    Function = TypeVar("Function", bound=Callable[..., object])
    PathLike = TypeVar("PathLike", bound=str | os.PathLike[str])

_EVERYTHING: Any = object()
_SPAWN_TIME = 10.0
"""How long a shutdown waits for the `spawn` of another thread."""
_serials = iter(range(1 << 62))
_NEEDED_LATER = (f"{__package__}.children", f"{__package__}.spawn")
"""Loaded with the first Reaper: a signal handler's shutdown that interrupted their import could not use them."""


class Reaper:
    """Ends what it has spawned or tracks: at `shutdown`, after a `with` block, or when its owner dies.

    Times are seconds, and 0 means not to wait. docs/reference/reaper.md describes each setting.
    """

    def __init__(
        self,
        *,
        grace: float = GRACE,
        kill_wait: float = KILL_WAIT,
        cancel_wait: float = 5,
        signal: int | str = SIGTERM,
        force: bool = True,
        leader_first: bool = False,
        all_at_once: bool = False,
        launchers: Iterable[str] | str = (),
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
            all_at_once=all_at_once,
            launchers=launchers,
        )
        self._protection = Protection().including(one_or_many(protect))
        self._guard = guard
        self._idle_timeout = self._time_limit("idle_timeout", idle_timeout)
        self._suppress = tuple(one_or_many(suppress))
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self._suppress):
            raise TypeError(f"suppress takes exception types, not {suppress!r}")
        self._covers_children = children
        for name in _NEEDED_LATER:
            __import__(name)
        self._start_afresh(after_fork=False)

    def _start_afresh(self, *, after_fork: bool) -> None:
        self._pid = os.getpid()
        self._serial = next(_serials)
        self._lock = RLock()
        self._shutdown_lock = RLock()
        self._registry = Registry(lambda mark: self._open_issuer().retire(mark))
        self._issuer: MarkIssuer | None = None
        self._children: AllChildren | None = None
        self._callbacks: list[Callable[[], object]] = []
        self._arriving: dict[Tracked, int] = {}
        """What is on its way into the registry or the record, each with the thread that brings it."""
        self._idle_timer: Timer | None = None
        self._closed = False
        self._ladder: Ladder | None = None
        self.report: Report | None = None
        """What `shutdown` returned."""
        if self._covers_children:
            from .children import AllChildren

            self._children = AllChildren(self._serial, after_fork=after_fork)
            self._admit(self._children)

    def spawn(self, args: Any, *, timeout: float | None = None, **options: Any) -> subprocess.Popen[Any]:
        """Starts a command as `subprocess.Popen` does, and tracks everything that it will ever start.

        After `timeout` seconds the guardian runs the ladder on it.
        """
        from .spawn import spawn_marked

        with _Spawning(self, timeout, options) as spawning:
            return spawning.started(spawn_marked(args, spawning.mark, options))

    async def aspawn(
        self, args: Any, *, timeout: float | None = None, **options: Any
    ) -> asyncio.subprocess.Process:
        """`spawn` for asyncio. It takes the keywords of `asyncio.create_subprocess_exec`, and `shell`."""
        from .spawn import aspawn_marked

        with _Spawning(self, timeout, options) as spawning:
            return spawning.started(await aspawn_marked(args, spawning.mark, options))

    def timed_out(self, process: subprocess.Popen[Any] | asyncio.subprocess.Process) -> bool:
        """Whether a spawned command was still running when its `timeout` ran out."""
        if not hasattr(process, "returncode"):
            raise TypeError(f"timed_out takes what spawn or aspawn returned, not {process!r}")
        return guardian.has_expired(getattr(process, "_reaper_timer", None))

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
        it, known = self._look_up(target)
        it.name, it.cancel, it.force = name or it.name, cancel or it.cancel, force or it.force
        if self._children:
            self._children.claim(target)
        if not known:
            self._admit(it)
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
        from .._base.paths import checked_path

        checked, identity = checked_path(path)
        self._leave_parents_state()
        attempt = Tracked(None)
        try:
            self._arriving[attempt] = get_ident()  # First, so that a shutdown sees this or is seen.
            self._require_open()
            self._open_issuer().add_path(checked, identity)
            if self.report:  # A signal handler has shut it down meanwhile.
                self._require_open()
        finally:
            self._arriving.pop(attempt, None)
        return path

    def protect(self, *targets: Iterable[Target | str] | Target | str) -> None:
        """Keeps processes, or those that match a pattern, and their descendants from ever being signalled."""
        self._leave_parents_state()
        named = [target for each in targets for target in one_or_many(each)]
        with self._lock:
            old, new = self._protection, self._protection.including(named)
            self._protection = new
            if self._issuer and not self.report:
                self._issuer.protect(new.processes - old.processes, new.patterns[len(old.patterns) :])

    def release(self, target: object) -> None:
        """Lets something go for good, with its tree. Another Reaper that has a claim on it keeps that."""
        from .issuer import mark_outside, relabel

        self._leave_parents_state()
        tracked, known = self._look_up(target)
        job = Job.of_tracked([tracked])
        carried = set(map(mark_of, job.living()))
        self.protect(*tracked.roots())
        if self._children:
            self._children.ignore(target)
        own = self._issuer.marks if self._issuer else {}
        for mark in carried.intersection(own):
            relabel(job, mark, mark_outside(mark, lambda record: record.mark in own))
        if known:
            self._registry.forget(tracked)

    def touch(self) -> None:
        """Starts `idle_timeout` again. So do `spawn` and `track`."""
        self._leave_parents_state()
        if not self._closed:
            self._set_idle_timer(0)

    def stop(self, target: object = _EVERYTHING, **settings: Any) -> Report:
        """Runs the ladder on one thing, or on all. The Reaper stays open, with its callbacks and paths.

        `settings` replace the ladder's for this call: `grace`, `signal`, `force` and so on.
        """
        self._leave_parents_state()
        policy = self._policy.replace(**settings) if settings else self._policy
        tracked = self._registry.all() if target is _EVERYTHING else [self._look_up(target)[0]]
        report = self._make_ladder(tracked, policy).run()
        warn_of_abandoned(report)
        for each in tracked:
            if each.spent() and not (report.abandoned and each.mark):
                self._registry.forget(each)
        return report

    def shutdown(self) -> Report:
        """Runs the ladder on everything, once. Later and simultaneous calls return the same report."""
        return self._shut_down(exit.was_interrupted())

    async def ashutdown(self) -> Report:
        """`shutdown` without blocking the loop. If the task is cancelled, that takes effect afterwards."""
        from .asynchronous import finish_in_thread

        self._leave_parents_state()
        interrupted = exit.was_interrupted()
        return await finish_in_thread(lambda: self._shut_down(interrupted))

    def __enter__(self) -> Reaper:
        import threading

        self._require_open()
        exit.watch(self.shutdown, threading.current_thread())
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

    def _shut_down(self, interrupted: bool) -> Report:
        self._leave_parents_state()
        self._closed = True
        # A signal handler may have interrupted this thread while it holds a lock that the others wait for.
        if not guardian.is_locked_here() and not self._lock._is_owned():  # type: ignore[attr-defined]
            Deadline(_SPAWN_TIME).wait_until(lambda: set(self._arriving.copy().values()) <= {get_ident()})
        with self._shutdown_lock:  # The ladder's deadlines bound the wait.
            if self.report:
                return self.report
            policy = self._policy
            if not self._ladder:
                self._set_idle_timer(policy.cancel_wait + policy.grace + policy.kill_wait)
                if self._issuer:
                    self._issuer.look_for_paths()
                order = Order.AFTER_INTERRUPT if interrupted else Order.SAVERS_FIRST
                order = Order.ALREADY_SENT if guardian.has_heard(policy.signal) else order
                late = [each for each in self._arriving.copy() if each.mark]
                tracked = list(dict.fromkeys([*self._registry.all(), *late]))
                self._ladder = self._make_ladder(tracked, policy, self._callbacks, order)
            ladder = self._ladder
            try:
                return ladder.run()
            finally:
                if ladder.report and not self.report:
                    self._close(ladder.report)

    def _close(self, report: Report) -> None:
        """What follows the ladder of a shutdown."""
        self.report, took, finished = report, Deadline(0), False
        try:
            if self._children and self._children.may_be_restarted() and (report.graceful or report.forced):
                report.abandoned += self._restarted(self._children)
            warn_of_abandoned(report)
            errors = len(report.errors)
            if self._issuer and not report.abandoned:
                self._issuer.remove_paths(report)
            finished = not report.abandoned and len(report.errors) == errors
        finally:
            report.elapsed += took.elapsed
            self._registry.clear()
            self._callbacks.clear()
            self._ladder = None
            exit.forget(self.shutdown)
            if self._children:
                self._children.close()
            if self._issuer:
                self._issuer.close(finished=finished)

    def _restarted(self, children: AllChildren) -> list[Entry]:
        """Gives the owner's threads a moment to show that they start the ended children again."""
        Deadline(SETTLE).wait_until(children.roots)
        reason = (
            "started again by a thread of this process: close what started it, or give it a cancel callback"
        )
        return [Entry(process.comm, process.pid, reason) for process in children.roots()]

    def _leave_parents_state(self) -> None:
        """A forked child's copy is a new Reaper with the same settings."""
        if self._pid != os.getpid():
            self._start_afresh(after_fork=True)

    def _require_open(self) -> None:
        self._leave_parents_state()
        if self._closed:
            raise RuntimeError("this Reaper has been shut down")
        exit.watch(self.shutdown)

    def _time_limit(self, name: str, value: float | None) -> float | None:
        if value is not None and not self._guard:
            raise ValueError(f"{name} needs guard=True: it is the guardian that keeps the time")
        return None if value is None else seconds(name, value)

    def _set_idle_timer(self, more: float) -> None:
        if self._idle_timeout is not None and self._issuer:
            if guardian.has_expired(self._idle_timer):  # Its ladder may still be at work on these.
                for each in self._registry.all():
                    each.timer = self._idle_timer
            self._idle_timer = Timer(self._idle_timeout + more)
            self._issuer.set_timer(None, self._idle_timer)

    def _open_issuer(self) -> MarkIssuer:
        from .issuer import MarkIssuer

        with self._lock:
            if not self._issuer:
                self._issuer = MarkIssuer(self._policy, guard=self._guard and not self.report)
                self._issuer.open(self._protection)
                self.touch()
                if self.report:
                    self._issuer.close(finished=True)
            return self._issuer

    def _look_up(self, target: object) -> tuple[Tracked, bool]:
        """What a target stands for, and whether it is already tracked."""
        tracked = wrap(target)
        if known := self._registry.find(tracked):
            return known, True
        if tracked.root:
            refuse_untouchable([tracked.root])
        return tracked, False

    def _admit(self, tracked: Tracked, attempt: Tracked | None = None) -> None:
        """`attempt` has stood for it among the arriving while it was being spawned."""
        try:
            self._arriving[attempt or tracked] = get_ident()
            if not tracked.mark and not self._closed:
                tracked.take_marks(self._open_issuer)
            for stream in tracked.output_pipes() if self._guard else ():
                guardian.hold(stream)
            self._registry.add(tracked)
        finally:
            self._arriving.pop(attempt or tracked, None)
        self.touch()
        if self._closed:  # A shutdown has begun meanwhile, and may have missed it.
            self._make_ladder([tracked], self._policy).run()
            self._registry.forget(tracked)
        self._require_open()

    def _make_ladder(
        self,
        tracked: Sequence[Tracked],
        policy: Policy,
        callbacks: Sequence[Callable[[], object]] = (),
        order: Order = Order.SAVERS_FIRST,
    ) -> Ladder:
        children = self._children if self._children in tracked else None
        untracked = [pool for pool in children.pools() if not self._registry.find(pool)] if children else []
        work = InProcessWork([*tracked, *untracked], callbacks, self._idle_timer)
        sparing = children.sparing(self._protection) if children else Sparing(self._protection)
        return Ladder(Job.of_tracked(tracked, sparing), policy, work, order=order)


class _Spawning:
    """One `spawn`, from the issue of its mark until its command is in the registry, or has been stopped."""

    def __init__(self, reaper: Reaper, timeout: float | None, options: dict[str, Any]) -> None:
        self._reaper = reaper
        self._timeout = reaper._time_limit("timeout", timeout)
        self._environment = os.environ if options.get("env") is None else options["env"]
        self._attempt = Tracked(None)

    def __enter__(self) -> _Spawning:
        from .children import mark_around

        reaper = self._reaper
        reaper._leave_parents_state()
        try:
            reaper._arriving[self._attempt] = get_ident()  # First, so that a shutdown sees this or is seen.
            reaper._require_open()
            self._issuer = reaper._open_issuer()
            is_guarded = guardian.revive()
            reaper._require_open()  # A signal handler's shutdown does not wait, and dismisses the guardian.
            if self._timeout is not None and not is_guarded:
                raise OSError("timeout needs the guardian, which could not be started")
            self.mark = self._attempt.mark = self._issuer.issue(
                mark_around(reaper._serial), self._environment
            )
        except BaseException:
            reaper._arriving.pop(self._attempt, None)
            raise
        return self

    def started(self, process: T) -> T:
        tracked = TrackedProcess(process)
        tracked.mark = self.mark
        if tracked.root:
            self._issuer.set_root(self.mark, tracked.root)
            if mark_of(tracked.root) is None and tracked.root.is_alive():
                self._issuer.note_refusal()
        if self._timeout is not None:
            tracked.timer = Timer(self._timeout, identity_of(tracked.root) if tracked.root else (0, 0))
            self._issuer.set_timer(self.mark, tracked.timer)
            vars(process)["_reaper_timer"] = tracked.timer
        self._reaper._admit(tracked, self._attempt)
        return process

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind:  # A Ctrl-C may come when the command has started, and is not yet in the registry.
                self._reaper._make_ladder([self._attempt], self._reaper._policy).run()
                self._issuer.retire(self.mark)
        finally:
            self._reaper._arriving.pop(self._attempt, None)
