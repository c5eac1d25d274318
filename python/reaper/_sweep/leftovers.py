"""What a sweep with no selector takes: only what is provably left over."""

from __future__ import annotations

from .. import _native
from .._base.process import caller, is_running
from .._job import records as _records
from .._job.marks import Marks
from .._native import Patterns, Process
from .presets import PRESETS
from .reasons import Hint
from .request import Request
from .sparing import Sparing
from .suspects import framework_processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._job.records import Record


class Leftovers:
    def __init__(self, request: Request, sparing: Sparing) -> None:
        everything = _native.scan(Patterns([]), request.uid)
        self.suspects: dict[Process, str] = {}
        self.records: list[tuple[Record, list[Process]]] = []
        """Reapers whose owner and guardian have died, with what is left of their jobs."""
        self.named: dict[Process, str] = {
            process: Hint(f"not provably left over; --preset {names[0]} takes it")
            for process, names in framework_processes(everything, list(PRESETS)).items()
        }
        self.wedged = [process for process in everything if process._wedged]

        # Only those of jobs that have ended get past the rules for sparing.
        orphans = sparing.kin.adopted_among(everything)
        sparing.origins.load(orphans)
        for process in orphans:
            if job := sparing.origins[process].job:
                self.suspects[process] = f"its Slurm job {job} has ended"
        for process in filter(sparing.kin.is_stray_worker, self.named):
            self.suspects[process] = "a worker whose launcher has died"
        users = _records.users() if request.uid is None else {request.uid}
        records = [record for uid in users for record in _records.load_reapers(uid)]
        if dead := [
            it for it in records if not is_running(it["owner"]) and not is_running(it.get("guardian"))
        ]:
            self._add_dead_reapers(dead, users, sparing)

    def _add_dead_reapers(self, records: list[Record], users: set[int], sparing: Sparing) -> None:
        from .._finish import members_of

        marks = Marks(caller()._identity)
        marks.users |= users
        carried = {mark for p in _native.marked() for mark in marks.chain(p._mark())}
        for record in records:
            living = []
            if any(mark in carried or is_running(each.get("root")) for mark, each in record["marks"].items()):
                members = members_of(record, look_only=True)
                living = members.look()
                sparing.protected.update(members.spared)
            self.records.append((record, living))
            if record["policy"].get("force") is True:
                self.suspects.update(dict.fromkeys(living, f"its Reaper (pid {record['owner'][0]}) has died"))
