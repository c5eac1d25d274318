"""Finishes the work of a Reaper from its record. The guardian runs this in a fresh interpreter."""

from __future__ import annotations

import os
import select
import sys
from collections.abc import Iterable
from functools import partial

from . import _records
from ._deadline import Call
from ._ladder import Ladder
from ._members import Members, Protection
from ._native import Process
from ._policy import Policy
from ._targets import recall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._records import Record


def members_of(record: Record, *, look_only: bool) -> Members:
    """What the Reaper would have stopped."""
    protection = Protection(filter(None, map(recall, record["protected"])), record["patterns"])
    owner = recall(record["owner"])
    members = Members(protection, owner=owner if owner and owner.is_alive() else None, look_only=look_only)
    members.tree.look_everywhere()
    for mark in record["marks"]:
        members.add_mark(mark, record["uid"])
    roots = [recall(mark.get("root")) for mark in record["marks"].values()]
    members.add_roots([root for root in roots if root and record["uid"] in (root.uid, os.geteuid())])
    return members


def _drain_unread_pipes(processes: Iterable[Process]) -> None:
    """A job whose output nobody reads any more would die of SIGPIPE as soon as it logs its save."""
    seen = set()
    for process in processes:
        for path in (f"/proc/{process.pid}/fd/1", f"/proc/{process.pid}/fd/2"):
            try:
                pipe = os.readlink(path)
                if pipe.startswith("pipe:") and pipe not in seen and _has_no_reader(path):
                    Call("drain", partial(_discard, os.open(path, os.O_RDONLY)))
                seen.add(pipe)
            except OSError:
                pass


def _has_no_reader(path: str) -> bool:
    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as end:
        poller = select.poll()
        poller.register(end, select.POLLERR)
        return bool(poller.poll(0))


def _discard(descriptor: int) -> None:
    while os.read(descriptor, 1 << 16):
        pass


def _finish(record: Record, *, owner_is_dead: bool) -> None:
    members = members_of(record, look_only=False)
    members.refresh()
    _drain_unread_pipes(members.tree.living())
    report = Ladder(Policy(**record["policy"]), members, paths=record["paths"], supervisor=True).run()
    if report.ok and owner_is_dead:
        _records.delete_reaper(record)


def main() -> None:
    """Takes the guardian's pid, and the id of an idle Reaper or, once the owner has died, an empty word."""
    guardian, idle = list(Process(int(sys.argv[1]))._identity), sys.argv[2]
    records = [record for record in _records.load_reapers(os.geteuid()) if record.get("guardian") == guardian]
    wanted = [record for record in records if idle in ("", record["id"])]
    for call in [Call("ladder", partial(_finish, record, owner_is_dead=not idle)) for record in wanted]:
        while not call.wait(60):  # The ladder keeps the deadlines.
            pass
        call.outcome(0)
