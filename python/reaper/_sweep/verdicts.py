"""Decides which suspects a sweep takes, each with its tree, and which it spares."""

from __future__ import annotations

from .. import _native
from .._base.log import label, some
from .._base.process import is_running
from .._base.report import Entry
from .._job.job import Job
from .._job.ladder import Ladder
from .._job.marks import Marks
from .._job.sparing import Doubt, Hint, Reason
from .._native import Process
from . import whole_user
from .origins import Evidence, Origins
from .presets import MULTIPROCESSING
from .proof import Proof, stepd_is_here
from .select import Harmless, HoldsGpu, MaybeOfJob, MaybeStray, Named, OfPreset, Suspect, Unreadable
from .slurm import Controller
from .spare import BATCH_SCRIPT, SweepSparing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._job.records import ReaperRecord
    from .request import Request
    from .select import Node


class Verdicts:
    """`judge` is called for each look at the node. `taken` and `spared` add up, and `ladders` is for the latest."""

    def __init__(self, request: Request, node: Node) -> None:
        self.taken: dict[Process, str] = {}
        self.spared: dict[Process, Reason] = {}
        self.ladders: list[tuple[Ladder, Job]] = []
        self.finished_reapers: list[ReaperRecord] = []
        """The dead Reapers of whose jobs nothing is spared."""
        self.whole_user_refusal: Reason | None = None
        self._request = request
        self._node = node
        self._origins = Origins()
        self._controller = Controller()
        self._proof = Proof(self._origins, self._controller)
        self._sparing = SweepSparing(request, self._origins, self._proof)
        self._is_first = True

    @property
    def takes_whole_user(self) -> bool:
        return self._sparing.takes_whole_user

    def judge(self, suspects: dict[Process, list[Suspect]]) -> None:
        self.ladders = []
        if self._request.whole_user:
            self._consider_whole_user(list(suspects))
        if self._is_first and self._node.dead_reapers:
            self._take_dead_reapers(self._node.dead_reapers)
        self._is_first = False
        self._origins.load([process for process in suspects if process not in self.taken])
        grounds = {
            it: found
            for it, all in suspects.items()
            if it not in self.taken and (found := self._grounds(it, all))
        }
        spared = self._sparing.of_roots(list(grounds))
        roots = {}
        for process, found in grounds.items():
            objections = [spared.get(process) or self._objection(process, suspect) for suspect in found]
            if None in objections:
                roots[process] = found[objections.index(None)].reason
            elif objections[0]:
                self.spared[process] = objections[0]
        if roots:
            job = Job.of_matches(list(roots), self._sparing)
            self._take(job, {it: roots.get(it) or self._kinship(it, job) for it in job.living()})
            self.ladders.append((Ladder(job, self._request.policy), job))

    def _grounds(self, process: Process, suspects: list[Suspect]) -> list[Suspect]:
        """The suspicions that hold, each with its reason. It notes why, if it is worth saying, where none does."""
        if self.takes_whole_user:
            return [Named(f"user {process.uid} has no live Slurm job on this node")]
        grounds = []
        for suspect in suspects:
            verdict: Suspect | Reason | None = suspect
            if isinstance(suspect, Unreadable):
                verdict = Doubt(suspect.reason)
            elif isinstance(suspect, Harmless):
                verdict = Reason(suspect.reason)
            elif isinstance(suspect, MaybeStray):
                verdict = self._if_stray(process, suspect)
            elif isinstance(suspect, MaybeOfJob):
                verdict = self._if_of_job(process)
            elif isinstance(suspect, OfPreset) and suspect.framework == MULTIPROCESSING:
                verdict = suspect if self._proof.has_lost_parent(process) else None
            if isinstance(verdict, Suspect):
                grounds.append(verdict)
            elif verdict and not isinstance(self.spared.get(process), Doubt):
                self.spared[process] = verdict
        return grounds

    def _if_stray(self, process: Process, suspect: MaybeStray) -> Suspect | Reason | None:
        if self._proof.is_stray_worker(process):
            return suspect
        if (framework := suspect.framework) != MULTIPROCESSING:
            hint = f"not provably left over; --preset {framework} takes it"
            return Reason(hint) if self._origins[process].evidence == Evidence.STEP else Hint(hint)
        parent = self.parent(process)
        is_forked = parent and process.cmdline == parent.cmdline
        if self._proof.has_lost_parent(parent if parent and is_forked else process):
            return Hint(
                f"started by multiprocessing in a program that has died; --preset {framework} takes it"
            )
        return None

    def _if_of_job(self, process: Process) -> Suspect | Reason | None:
        request, origin = self._request, self._origins[process]
        if not origin.job or origin.evidence == Evidence.HOOK:
            return None
        is_orphan = origin.evidence != Evidence.STEP and self._origins.parents.is_under_init(process)
        if origin.job == request.job:
            reason = f"in Slurm job {origin.job}"
        elif is_orphan and request.takes_leftovers and process.comm != "salloc":
            reason = f"its Slurm job {origin.job} has ended"
        else:
            return None
        return self._proof.why_not_of_its_job(process, ask=not request.exclusive) or MaybeOfJob(reason)

    def _objection(self, process: Process, suspect: Suspect) -> Reason | None:
        """For a process that was selected in its own right, rather than with a tree."""
        request, sparing = self._request, self._sparing
        if request.older_than is not None and _native.age_of(process) < request.older_than:
            return Reason("younger than --older-than")
        if self.takes_whole_user or isinstance(suspect, MaybeOfJob | MaybeStray):
            return None
        if request.job:
            if self._origins[process].job != request.job:
                return Reason(f"not in Slurm job {request.job}")
            return self._proof.why_not_of_its_job(process, ask=not request.exclusive)
        if isinstance(suspect, HoldsGpu) and (unit := self._origins.service_of(process)):
            return Reason(f"it runs in the service {unit}, and the driver does not list it as a client")
        return (
            sparing.if_looked_after(process) if isinstance(suspect, OfPreset) else None
        ) or sparing.if_untraceable(process)

    def _take(self, job: Job, reasons: dict[Process, str]) -> None:
        _native.load_cmdlines([it for it in reasons if it not in self._sparing.judged])
        self.taken |= {
            self._sparing.judged.get(it, it): reason for it, reason in reasons.items() if it not in self.taken
        }
        self.spared |= job.spared

    def _kinship(self, process: Process, job: Job) -> str:
        parent = self.parent(process)
        if parent and job.includes(parent):
            return f"child of {label(parent)}"
        return "in the group, session or job of a process that is taken"

    def _take_dead_reapers(self, reapers: list[ReaperRecord]) -> None:
        """They are finished as their guardian would have done it, but within this sweep's rules and times."""
        from .._finish import jobs_of

        request, marks = self._request, Marks((0, 0))
        marks.users |= {each.uid for each in reapers}
        carried = {mark for process in _native.marked() for mark in marks.chain(_native.mark_of(process))}
        busy = [
            each for each in reapers if any(it.mark in carried or is_running(it.root) for it in each.marks)
        ]
        self.finished_reapers = [each for each in reapers if each not in busy]
        for each in jobs_of(
            busy, rules=lambda protection, _: SweepSparing(request, self._origins, self._proof, protection)
        ):
            living = each.job.living()
            self.spared |= each.job.spared
            is_young = request.older_than is not None and all(
                _native.age_of(it) < request.older_than for it in living
            )
            if living and (not each.policy.force or is_young):
                why = "younger than --older-than" if is_young else "its Reaper has died, but had force=False"
                self.spared |= dict.fromkeys(living, Reason(why))
                continue
            self._take(
                each.job, dict.fromkeys(living, f"its Reaper (pid {each.reapers[0].owner[0]}) has died")
            )
            grace = min(each.policy.grace, request.reapers_grace)
            self.ladders.append(
                (
                    Ladder(each.job, each.policy.replace(grace=grace, kill_wait=request.policy.kill_wait)),
                    each.job,
                )
            )
            # What the Reaper itself would have spared does not keep its paths. What only the sweep spares does.
            if not each.job.spared or set(jobs_of(each.reapers)[0].job.living()) <= set(living):
                self.finished_reapers += each.reapers

    def _consider_whole_user(self, processes: list[Process]) -> None:
        """On a node where the user has nothing, Slurm is not asked.

        A refusal stands for the whole sweep, since a later look does not show what an earlier one has spared.
        """
        if not self.whole_user_refusal and (processes or whole_user.may_have_files(self._request.uid or 0)):
            self.whole_user_refusal = whole_user.why_not(
                self._request, processes, self._origins, self._controller
            )
            self._sparing.takes_whole_user = not self.whole_user_refusal

    def note_latecomers(self) -> list[Process]:
        """After the ladders: the members that only they met."""
        known = set(self.taken)
        for _, job in self.ladders:
            late = [member.process for member in job.members() if member.process not in known]
            self._take(job, dict.fromkeys(late, "started during the sweep by a process that is taken"))
        return [process for process in self.taken if process not in known]

    def left_of_job(self) -> list[Entry]:
        """What keeps `--job` alone from having taken all of that job."""
        job, origins = self._request.job, self._origins
        if not job or self._request.has_selector or job == origins.ended_job:
            return []
        of_job = [it for it in self.spared if origins[it].job == job and it.is_alive()]
        # Root's are Slurm's own, and an id that is only inherited makes no part of the job.
        others = (it for it in of_job if it.uid and self._request.uid not in (None, it.uid))
        if left := [it for it in others if origins[it].evidence != Evidence.ID_ONLY]:
            what = f"{some(list(map(label, left)), 5)} of user {left[0].uid}: --user {left[0].uid} takes them"
        elif job != origins.own_job and any(
            it.comm == BATCH_SCRIPT and origins[it].evidence == Evidence.STEP for it in of_job
        ):
            what = f"its batch script, which scancel {job} ends"
        elif not any(origins[it].job == job for it in (*self.taken, *self.spared)) and stepd_is_here(job):
            what = "a step that /proc hides from this user"
        else:
            return []
        return [Entry(f"Slurm job {job}", None, f"still has {what}")]

    def parent(self, process: Process) -> Process | None:
        return self._origins.parents.parent(process)

    def living_parent(self, process: Process) -> Process | None:
        """Its parent, unless that is taken too or is only an init that has adopted it."""
        parent = self.parent(process)
        return None if parent in self.taken or self._origins.parents.is_under_init(process) else parent

    def job_of(self, process: Process) -> int | None:
        job = self._origins[process].job
        return int(job) if job and len(job) < 20 else None
