"""The ladder's dealings with what runs inside this process: tracked work and callbacks."""

from __future__ import annotations

from .._base.deadline import Call, Deadline, map_with_deadline
from .._base.log import count, info, warn
from .._base.report import Entry, Report
from .._job.ladder import Companion
from .guardian import Timer, guardian

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from .._native import Member
    from .tracked import Tracked

_CO_COROUTINE = 0x80
_HALTING = 1.0
_TIDYING = 3.0


def check_callback(function: object) -> None:
    if not callable(function):
        raise TypeError(f"a callback is a function, not {function!r}: pass trial.stop, not trial.stop()")
    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _CO_COROUTINE:
        raise TypeError("a callback runs in a thread: wrap a coroutine in asyncio.run_coroutine_threadsafe")


class InProcessWork(Companion):
    """Every callback runs once, in a thread of its own, so one that raises or hangs holds up no other."""

    def __init__(
        self, work: Iterable[Tracked], callbacks: Iterable[Callable[[], object]], idle_timer: Timer | None
    ) -> None:
        self._work = list(work)
        self._names = {each.root.pid: each.name for each in self._work if each.root and each.name}
        self._timers = {each.mark: each.timer for each in self._work if each.timer}
        self._idle_timer = idle_timer
        self._callbacks = list(callbacks)
        self._to_halt = [each for each in self._work if each.halts]
        self._unfinished = [each for each in self._work if each.running()]
        self._running = list(self._unfinished)
        self._asked: list[Tracked] = []
        self._forced: set[Tracked] = set()
        self._calls: list[Call] = []
        self._force_calls: list[Call] = []

    def needs_cancelling(self) -> bool:
        return bool(self._callbacks or self._to_halt or self._running or any(w.cancel for w in self._work))

    def name_of(self, member: Member) -> str:
        return (self._names and self._names.get(member.pid)) or member.comm

    def was_timed_out(self, member: Member) -> bool:
        return any(map(guardian.has_expired, (self._idle_timer, self._timers.get(member.mark))))

    def cancel(self, deadline: Deadline, *, all_must_end: bool) -> None:
        """Waits for the callbacks and for the work that they asked to stop; with `all_must_end`, for all."""
        info(f"cancel: {count(len(self._work), 'tracked item')}, {count(len(self._callbacks), 'callback')}")
        # Queued work goes first, or it would start in the place of the work that is asked to stop.
        to_halt, self._to_halt = self._to_halt, []
        map_with_deadline("cancel", to_halt, lambda each: each.halt(), Deadline(_HALTING))
        for each in self._work:
            function, each.cancel = each.cancel, None
            if function and each.active():
                self._asked.append(each)
                self._calls.append(Call(f"cancel of {each}", function))
        while self._callbacks:
            function = self._callbacks.pop()
            self._calls.append(Call(f"callback {getattr(function, '__qualname__', function)}", function))
            self._calls[-1].wait(deadline.left / (len(self._callbacks) + 1))  # Its share of the step.
        deadline.wait_until(
            lambda: (
                all(call.done for call in self._calls)
                and not any(each.active() for each in self._asked)
                and not (all_must_end and self._any_running())
            )
        )

    def force(self) -> None:
        for each in self._work:
            function, each.force = each.force, None
            if function and each.active():
                self._forced.add(each)
                self._force_calls.append(Call(f"force of {each}", function))

    def _any_running(self) -> bool:
        self._running = [each for each in self._running if each.running()]
        return bool(self._running)

    def wait(self, deadline: Deadline) -> bool:
        """Waits for the work and the `force` callbacks, and says whether there ever were any."""
        deadline.wait_until(lambda: not self._any_running() and all(call.done for call in self._force_calls))
        return bool(self._unfinished or self._force_calls)

    def conclude(self, report: Report) -> None:
        tidying = Deadline(_TIDYING)
        for call in filter(None, [each.tidy() for each in self._work if not each.active()]):
            self._calls.append(call)
            call.wait(tidying.left)
        for each in self._unfinished:
            if each.running():
                report.abandoned.append(Entry(str(each), None, each.cause()))
            elif each in self._forced:
                report.forced.append(Entry(str(each), None, "ended after its force callback"))
            else:
                report.graceful.append(Entry(str(each), None, "ended or was cancelled"))
        for call in self._calls + self._force_calls:
            if call.error or not call.done:
                reason = f"raised {call.error!r}" if call.error else "did not return"
                report.errors.append(Entry(call.name, None, reason))
                warn(str(report.errors[-1]), call.error)
