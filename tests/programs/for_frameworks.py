"""The programs of real/test_programs.py."""

import os
import sys

import common
import kit
from kit import deaf, idle, keep, wait_for


def loading_rank():
    import torch
    import torch.distributed
    import torch.multiprocessing

    torch.multiprocessing.set_sharing_strategy("file_system")
    torch.distributed.init_process_group("gloo")
    loader = torch.utils.data.DataLoader(torch.ones(10_000, 100), batch_size=10, num_workers=2)
    for batch in loader:
        torch.distributed.all_reduce(batch)
        idle(f"rank{torch.distributed.get_rank()}")


def saving_rank():
    rank = os.environ["RANK"]
    common.saver(rank, 3 * int(rank))


def share():
    from multiprocessing.shared_memory import SharedMemory

    deaf()
    keep(SharedMemory(create=True, size=1 << 20))
    idle("worker")


def own(start, children=False):
    """Calls `start` with a Reaper, which shuts down when the test says "go"."""
    import reaper

    with reaper.Reaper(grace=2, children=children) as owner:
        start(owner)
        common.waiter("owner")
    sys.exit(not owner.report.ok)


def own_a_launcher(*command):
    def start(owner):
        owner.spawn(command)
        wait_for("rank0")
        wait_for("rank1")

    own(start)


def own_joblib():
    import joblib
    import numpy

    def start(_):
        joblib.Parallel(2)(joblib.delayed(numpy.sum)(numpy.ones(1 << 20)) for _ in range(4))

    own(start, children=True)


def own_a_pool(method):
    import multiprocessing

    def start(owner):
        keep(owner.track(multiprocessing.get_context(method).Pool(2))).apply_async(share)
        wait_for("worker")

    own(start)


def own_an_executor(method):
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    def start(owner):
        keep(owner.track(ProcessPoolExecutor(2, multiprocessing.get_context(method)))).submit(share)
        wait_for("worker")

    own(start)


if __name__ == "__main__":
    kit.main()
