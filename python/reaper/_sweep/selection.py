"""One look at the node: the suspects, less those that are spared, with their trees."""

from __future__ import annotations

from .. import _native
from .._base.log import label
from .._job.job import Members
from .._native import Process
from . import suspects
from .gpu import Gpus
from .reasons import Doubt
from .request import Request
from .slurm import Controller
from .sparing import Sparing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._job.records import Record

_WEDGED = Doubt("cannot read the command line, as it is wedged in the kernel; only comm was matched")


class Selection:
    def __init__(self, request: Request, controller: Controller, gpus: Gpus) -> None:
        self.sparing = sparing = Sparing(request, controller)
        self.spared: dict[Process, str] = {}
        self._records: list[tuple[Record, list[Process]]] = []
        found = self._suspects(request, gpus)
        for process in sparing.lineage:
            found.pop(process, None)
            self.spared.pop(process, None)
        for process, reason in zip(list(found), sparing.of_suspects(list(found)), strict=True):
            if reason:
                self.spared[process] = reason
                del found[process]
        self._roots = list(found)
        self.taken: dict[Process, str] = {}
        if found:
            members = self.members(look_only=True)
            self.taken = {p: found.get(p) or self._kinship(p, members) for p in members.look()}
            _native.load_cmdlines(list(self.taken))  # A report shows them when they have gone.
            self.spared.update(members.spared)
            self.spared = {p: reason for p, reason in self.spared.items() if p not in self.taken}

    def members(self, *, look_only: bool) -> Members:
        members = Members(veto=self.sparing.of_members, look_only=look_only)
        members.add_roots(self._roots, explicit=False)
        return members

    @property
    def finished_records(self) -> list[Record]:
        """The dead Reapers of whose jobs nothing is spared."""
        return [record for record, living in self._records if all(each in self.taken for each in living)]

    def _kinship(self, process: Process, members: Members) -> str:
        parent = self.sparing.kin.parent(process)
        if parent and members.tree.includes(parent._identity):
            return f"child of {label(parent)}"
        return "in the group, session or job of a process that is taken"

    def _suspects(self, request: Request, gpus: Gpus) -> dict[Process, str]:
        wedged: list[Process] = []
        found: dict[Process, str] = {}
        if request.has_selector:
            found, wedged = suspects.matching(request)
            if request.takes_gpu_holders:
                holders, self.spared = gpus.holders()
                found = holders | found
        elif request.job:
            found = suspects.in_job(request, self.sparing.origins)
        elif request.is_bare:
            from .leftovers import Leftovers

            leftovers = Leftovers(request, self.sparing)
            found, wedged = leftovers.suspects, leftovers.wedged
            self.spared, self._records = leftovers.named, leftovers.records
        self.spared.update(dict.fromkeys(wedged, _WEDGED))
        return found
