"""A sweep from start to end: select, stop, look again, remove files, and read the ports and the GPUs.

On a clean node it ends after one scan, so the modules of the later steps are loaded only when needed.
"""

from __future__ import annotations

from .._base.deadline import Deadline
from .._base.log import cause
from .._base.report import Entry
from .gpu import Gpus
from .report import SweepReport
from .select import Node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .request import Request


def perform(request: Request, log: Callable[[str], None]) -> SweepReport:
    """`log` is given a line for each process that is ended and each path that is removed."""
    took, report, gpus = Deadline(0), SweepReport(dry_run=request.dry_run, check=request.check), Gpus(request)
    node = Node(request, gpus, report)
    suspects = node.look()
    steps: list[Callable[[], None]] = []
    if suspects or node.dead_reapers or request.globs or request.presets or request.whole_user:
        from .clearing import Clearing

        clearing = Clearing(request, node, report, log)
        clearing.select(suspects)
        clearing.find_paths()  # Before any signal, as it may refuse a glob.
        steps += [clearing.stop_and_remove, clearing.conclude]
    steps += [node.conclude, lambda: gpus.conclude(report)]
    for step in steps:
        try:
            step()
        except (ValueError, OSError) as error:  # Something may have been ended, so this is not bad input.
            report.errors.append(Entry("the sweep", None, f"cut short: {cause(error)}"))
    report.elapsed = took.elapsed
    return report
