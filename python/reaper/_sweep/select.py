"""What a sweep's selectors point at, before any rule for sparing.

The node is read once. A later look reads only the processes that have started since.
"""

from __future__ import annotations

from .. import _native
from .._base.deadline import Deadline
from .._base.process import ParentCache, is_init, is_running, lookup
from .._base.report import Entry
from .._native import Process, Seen, Use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._job.records import ReaperRecord
    from .gpu import Gpus
    from .presets import Frameworks
    from .report import SweepReport
    from .request import Request


class Suspect:
    """A reason to take a process. Its class says how much that reason proves."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class Named(Suspect):
    """The caller has pointed at it, by a pattern, a GPU or a port."""


class HoldsGpu(Named):
    """It has a GPU open, though the driver does not list it. So has a service that only watches."""


class Harmless(Suspect):
    """It is only listed as spared."""


class OfPreset(Suspect):
    """It is a framework's, which does not say that it is left over."""

    def __init__(self, framework: str) -> None:
        super().__init__(f"preset {framework}")
        self.framework = framework


class MaybeOfJob(Suspect):
    """It is to be taken if it was started under a step of the job that was named, or of one that has ended."""


class MaybeStray(Suspect):
    """It is a framework's, and is to be taken if it is a worker whose launcher has died."""

    def __init__(self, framework: str) -> None:
        super().__init__("a worker whose launcher has died")
        self.framework = framework


class Unreadable(Suspect):
    """It cannot be judged, and so is only reported."""


_WEDGED = Unreadable("cannot read the command line, as it is wedged in the kernel; only comm was matched")


class Node:
    """The processes of this node, as far as the request is about them."""

    def __init__(self, request: Request, gpus: Gpus, report: SweepReport) -> None:
        self._request = request
        self._gpus = gpus
        self._report = report
        self._seen = Seen()
        self.frameworks: Frameworks | None = None
        if request.presets or request.takes_leftovers:
            from .presets import Frameworks

            self.frameworks = Frameworks(request.presets)
        self.dead_reapers: list[ReaperRecord] = self._load_dead_reapers() if request.takes_leftovers else []
        """Those whose owner and guardian have both died."""

    def look(self) -> dict[Process, list[Suspect]]:
        """The suspects that are new since the last look. The caller and its ancestors are none."""
        request, found = self._request, self._scan()
        by_selector: list[dict[Process, Suspect]] = []
        if request.patterns:
            places = {process: at for process in found if (at := request.compiled.matching(process))}
            by_selector.append(
                {it: Named(f"matches '{request.patterns[at[0]]}'") for it, at in places.items()}
            )
        if request.takes_gpu_holders:
            by_selector.append(self._gpu_holders())
        if request.ports:
            by_selector.append(self._listeners())
        if self.frameworks:
            names = self.frameworks.add(found)
            wanted = {
                it: name for it, all in names.items() for name in reversed(all) if name in request.presets
            }
            by_selector.append({it: OfPreset(name) for it, name in wanted.items()})
            if request.takes_leftovers:
                by_selector.append({it: MaybeStray(all[0]) for it, all in names.items()})
        if not request.has_selector and (request.job or request.takes_leftovers):
            in_question = found if request.job or request.whole_user else self._orphans(found)
            by_selector.append(dict.fromkeys(in_question, MaybeOfJob("")))
        by_selector.append({process: _WEDGED for process in found if _native.is_wedged(process)})
        suspects: dict[Process, list[Suspect]] = {}
        for selected in by_selector:
            for process, suspect in selected.items():
                suspects.setdefault(process, []).append(suspect)
        for process in _native.lineage() if suspects else ():
            suspects.pop(process, None)
        return suspects

    def _scan(self) -> list[Process]:
        request = self._request
        if request.whole_user:
            return _native.scan((), request.uid, self._seen)
        if request.job and not request.has_selector:
            # Another user's part in it is not taken, but must be told.
            return _native.scan((), None, self._seen)
        patterns = [request.compiled] if request.patterns else []
        if self.frameworks:
            patterns += self.frameworks.patterns
        return _native.scan(patterns, request.uid, self._seen) if patterns else []

    def _orphans(self, found: list[Process]) -> list[Process]:
        """The children of inits that show a Slurm job. Only those can be a job's escapees."""
        from .origins import showing_a_job

        orphans = [
            it for it in _children_of_inits(found, self._request.uid) if self._request.uid in (None, it.uid)
        ]
        return showing_a_job([it for it in orphans if it.is_alive()])

    def _gpu_holders(self) -> dict[Process, Suspect]:
        found = self._gpus.holders()
        kinds = (
            (found.clients, Named),
            (found.unlisted, HoldsGpu),
            (found.watchers, Harmless),
            (found.doubtful, Unreadable),
        )
        return {process: kind(reason) for group, kind in kinds for process, reason in group.items()}

    def _listeners(self) -> dict[Process, Suspect]:
        from .._base.ports import listeners, socket_device

        sockets = listeners()
        if not (ports := [port for port in self._request.ports if port in sockets]):
            return {}
        device = socket_device()
        wanted = [("", [(device, inode) for inode in sockets[port]]) for port in ports]
        return {
            process: Named(f"listens on port {ports[at]}")
            for at, process in _native.holders(wanted, Use.OPEN)[0]
        }

    def _load_dead_reapers(self) -> list[ReaperRecord]:
        from .._job import records

        dead = []
        for uid in records.users() if self._request.uid is None else [self._request.uid]:
            reapers, damaged = records.load_reapers(uid)
            dead += [each for each in reapers if not is_running(each.owner) and not is_running(each.guardian)]
            why = "it is damaged or from a newer reaper, so its job cannot be finished"
            self._report.unjudged += [Entry(f"record {name} of user {uid}", None, why) for name in damaged]
        return dead

    def conclude(self) -> None:
        """Waits for the ports to be free. A check only says which are not."""
        request, report = self._request, self._report
        if not request.ports or (request.dry_run and not request.check):
            return
        from .._base.ports import listeners

        patience = Deadline(0 if request.dry_run else request.policy.kill_wait)
        patience.wait_until(lambda: listeners().keys().isdisjoint(request.ports), longest_pause=0.1)
        for port in sorted(listeners().keys() & request.ports):
            report.errors.append(Entry(f"port {port}", None, "something still listens on it"))


def _children_of_inits(found: list[Process], uid: int | None) -> list[Process]:
    """PID 1, and the inits among `found` or above the caller, are asked. Where /proc hides PID 1, everybody is."""
    if not (first := lookup(1)):
        return ParentCache().under_init(_native.scan((), uid))
    inits = {first, *filter(is_init, (*found, *_native.lineage()))}
    return [child for init in inits for child in _native.children_of(init)]
