"""Finishes the work of a Reaper from its record. The guardian runs this in a fresh interpreter."""

from __future__ import annotations

import os
import sys
from functools import partial

from ._base.calls import Call
from ._base.process import recall
from ._base.remove import remove_after
from ._job import records as _records
from ._job.drain import drain
from ._job.job import Members
from ._job.ladder import Ladder
from ._job.policy import Policy
from ._job.sparing import Protection
from ._native import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._job.records import Record


def members_of(record: Record, *, look_only: bool) -> Members:
    """What the Reaper would have stopped."""
    protection = Protection(filter(None, map(recall, record["protected"])), record["patterns"])
    owner = recall(record["owner"])
    members = Members(protection, owner=owner if owner and owner.is_alive() else None, look_only=look_only)
    members.tree.look_everywhere()
    if forkserver := recall(record.get("forkserver")):
        members.tree.shield(forkserver)
    roots = {mark: recall(each.get("root")) for mark, each in record["marks"].items()}
    for mark, root in roots.items():
        members.add_job(mark, root, record["uid"])
    members.add_roots([root for root in roots.values() if root and record["uid"] in (root.uid, os.geteuid())])
    return members


def _finish(record: Record, guardian: Process, *, idle: bool) -> None:
    members = members_of(record, look_only=False)
    if not idle:
        drain(members.look(), guardian)
    policy = Policy(**record["policy"])
    report = Ladder(policy, members, supervisor=True).run()
    # An owner that was only idle may have woken up and started another job meanwhile.
    latest = next((each for each in _records.load_reapers(record["uid"]) if each["id"] == record["id"]), None)
    if report.ok and latest and latest["marks"].keys() <= record["marks"].keys():
        remove_after(record["paths"], policy.kill_wait, report)
        if report.ok and not idle:
            _records.delete_reaper(record)


def main() -> None:
    """Takes the guardian's pid, and the id of an idle Reaper or, once the owner has died, an empty word."""
    guardian, idle = Process(int(sys.argv[1])), sys.argv[2]
    records = _records.load_reapers(os.geteuid())
    wanted = [it for it in records if it.get("guardian") == [*guardian._identity] and idle in ("", it["id"])]
    for call in [Call("ladder", partial(_finish, record, guardian, idle=bool(idle))) for record in wanted]:
        while not call.wait(60):  # The ladder keeps the deadlines.
            pass
        call.outcome(0)
