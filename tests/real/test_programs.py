"""Real frameworks leave no process and nothing in /dev/shm, after a shutdown or their owner's death."""

import os
import sys

import pytest
from stage import living, pids, until

RANK = """
    import torch, torch.distributed, torch.multiprocessing
    torch.multiprocessing.set_sharing_strategy("file_system")
    torch.distributed.init_process_group("gloo")
    loader = torch.utils.data.DataLoader(torch.ones(10_000, 100), batch_size=10, num_workers=2)
    for batch in loader:
        torch.distributed.all_reduce(batch)
        idle(f"rank{torch.distributed.get_rank()}")
"""
TORCHRUN = [f"{sys.prefix}/bin/torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
WORK = {
    "torchrun": "owner.spawn(sys.argv[1:]); wait_for('rank0'); wait_for('rank1')",
    "joblib": "joblib.Parallel(2)(joblib.delayed(numpy.sum)(numpy.ones(1 << 20)) for _ in range(4))",
    **{
        f"{pool} by {method}": f"pool = owner.track({make.format(f'multiprocessing.get_context({method!r})')}); "
        f"pool.{submit}; wait_for('worker')"
        for method in ("fork", "spawn", "forkserver")
        for pool, make, submit in (
            ("Pool", "{}.Pool(2)", "apply_async(share)"),
            ("ProcessPoolExecutor", "ProcessPoolExecutor(2, {})", "submit(share)"),
        )
    },
}
OWNER = """
    import multiprocessing, joblib, numpy, reaper
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing.shared_memory import SharedMemory
    def share():
        deaf(); memory = SharedMemory(create=True, size=1 << 20); idle("worker")
    if __name__ == "__main__":
        with reaper.Reaper(grace=2, children={children}) as owner:
            {work}
            ready("owner"); wait_for("go")
        sys.exit(not owner.report.ok)
"""


def start(stage, command):
    return stage.start(command, env={"GLOO_SOCKET_IFNAME": "lo"})


@pytest.mark.parametrize("killed", [False, True], ids=["shutdown", "SIGKILL"])
@pytest.mark.parametrize("work", WORK)
def test_nothing_is_left(stage, work, killed):
    before = set(os.listdir("/dev/shm"))
    code = OWNER.format(work=WORK[work], children=work == "joblib")
    owner = start(stage, stage.program(code, *TORCHRUN, stage.program(RANK)[1]))
    until((stage.folder / "owner.pid").exists, 90)
    assert set(os.listdir("/dev/shm")) > before and len(stage.newcomers()) > 2
    owner.kill() if killed else stage.tell("go")
    assert owner.wait() == (-9 if killed else 0)
    until(lambda: not stage.newcomers())
    assert set(os.listdir("/dev/shm")) == before


def test_the_torch_preset_finds_the_ranks_of_a_killed_torchrun(stage):
    launcher = start(stage, [*TORCHRUN, stage.program(RANK)[1]])
    until((stage.folder / "rank1.pid").exists, 90)
    ranks = stage.pids("rank0 rank1")
    launcher.kill(), launcher.wait()
    result = stage.sweep("--preset", "torch", "--dry-run")
    assert living(ranks) == ranks and pids(result["selected"]) == set(stage.newcomers())
    assert any("/torchelastic_" in entry["path"] for entry in result["selected_paths"])


def test_the_ranks_of_torchrun_get_one_term_and_outlast_its_kill_timer(stage):
    rank = stage.program("name = os.environ['RANK']; saves(name, 3 * int(name)); idle(name)")[1]
    launcher = start(stage, [*TORCHRUN, "--shutdown-timeout=1", rank])
    until((stage.folder / "1.pid").exists, 90), stage.pid("0")
    assert stage.reaper("stop", "--pid", launcher.pid).returncode == 0
    assert stage.events("0") == stage.events("1") == ["TERM", "saved"] and stage.newcomers() == []
