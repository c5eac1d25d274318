"""Real frameworks leave no process and nothing in /dev/shm, after a shutdown or their owner's death."""

import os
import sys

import for_frameworks as programs
import pytest
from kit import command_for
from stage import living, pids, until

TORCHRUN = [f"{sys.prefix}/bin/torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
LOADING = [*TORCHRUN, *command_for(programs.loading_rank)[1:]]
WORK = {
    "torchrun": [programs.own_a_launcher, *LOADING],
    "joblib": [programs.own_joblib],
    **{
        f"{pool} by {method}": [program, method]
        for method in ("fork", "spawn", "forkserver")
        for pool, program in (
            ("Pool", programs.own_a_pool),
            ("ProcessPoolExecutor", programs.own_an_executor),
        )
    },
}


def start(stage, command):
    return stage.start(command, env={"GLOO_SOCKET_IFNAME": "lo"})


@pytest.mark.parametrize("killed", [False, True], ids=["shutdown", "SIGKILL"])
@pytest.mark.parametrize("work", WORK)
def test_nothing_is_left(stage, work, killed):
    before = set(os.listdir("/dev/shm"))
    owner = start(stage, stage.program(*WORK[work]))
    until((stage.folder / "owner.pid").exists, 90)
    assert set(os.listdir("/dev/shm")) > before and len(stage.newcomers()) > 2
    owner.kill() if killed else stage.tell("go")
    assert owner.wait() == (-9 if killed else 0)
    until(lambda: not stage.newcomers())
    assert set(os.listdir("/dev/shm")) == before


def test_the_torch_preset_finds_the_ranks_of_a_killed_torchrun(stage):
    launcher = start(stage, LOADING)
    until((stage.folder / "rank1.pid").exists, 90)
    ranks = stage.pids("rank0 rank1")
    launcher.kill(), launcher.wait()
    result = stage.sweep("--preset", "torch", "--dry-run")
    assert living(ranks) == ranks and pids(result["selected"]) == set(stage.newcomers())
    assert any("/torchelastic_" in entry["path"] for entry in result["selected_paths"])


def test_the_ranks_of_torchrun_get_one_term_and_outlast_its_kill_timer(stage):
    rank = stage.program(programs.saving_rank)[1:]
    launcher = start(stage, [*TORCHRUN, "--shutdown-timeout=1", *rank])
    until((stage.folder / "1.pid").exists, 90), stage.pid("0")
    assert stage.reaper("stop", "--pid", launcher.pid).returncode == 0
    assert stage.events("0") == stage.events("1") == ["TERM", "saved"] and stage.newcomers() == []
