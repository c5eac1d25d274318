"""Under reaper's defaults, real trainers with data workers get one TERM and leave a whole checkpoint."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import torch
import trainers
from stage import PROGRAMS, REAPER, ROOT, until

SECONDS_TO_START = 100
SECONDS_TO_END = 25
"""Less than the default grace, so that a job which ends only by a KILL fails."""

TORCHRUN = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--no-python"]
UV_RUN = ["uv", "run", "--offline", "--no-project", "--no-cache"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "127.0.0.1:2", "-n", "2"]
ACCELERATE = ["accelerate", "launch", "--cpu", "--num_processes=1", "--no_python"]
SRUN = ["srun", "--nodes=2", "--ntasks-per-node=1"]

# The launcher's command, its ranks, and the seconds that a save takes. mpirun kills 2 s after it gets
# TERM, and accelerate 5 s after, so their saves take longer than that.
LAUNCHERS = {
    "alone": ([], 1, 1),
    "torchrun": (TORCHRUN, 2, 1),
    "uv run": (UV_RUN, 1, 1),
    "uv run torchrun": ([*UV_RUN, *TORCHRUN], 2, 1),
    "accelerate launch": (ACCELERATE, 1, 6),
    "mpirun": (MPIRUN, 2, 3),
}

pytestmark = pytest.mark.timeout(240)


@pytest.fixture(autouse=True)
def environment(stage):
    for name in ("ARTIFACT_ROOT", "GRACE_SECONDS", *trainers.RANK_VARIABLES):
        stage.env.pop(name, None)
    stage.env.update(
        PATH=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        XDG_STATE_HOME=str(stage.folder / "state"),
        GLOO_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS="1",
        HF_HUB_OFFLINE="1",
        DO_NOT_TRACK="1",
    )


# Each way starts a command, and returns what stops it.


def by_shutdown(stage, command):
    owner = stage.start(trainers.own, *command)

    def stop():
        stage.tell("go")
        assert owner.wait(SECONDS_TO_END) == 0

    return stop


def by_the_guardian(stage, command):
    return stage.start(trainers.own, *command).kill


def by_ctrl_c(stage, command):
    """The trainer then has a handler for INT alone."""
    stage.env["SAVES_ON"] = "SIGINT"
    owner = stage.start(trainers.own, *command, stderr=subprocess.DEVNULL)
    return lambda: owner.send_signal(signal.SIGINT)


def by_stop(stage, command):
    assert stage.start([*REAPER, "run", "--name=job", "--detach", "--", *command]).wait() == 0

    def stop():
        stopping = stage.start([*REAPER, "stop", "job", "--json"], stdout=subprocess.PIPE)
        outcome = json.loads(stopping.communicate(timeout=SECONDS_TO_END)[0])
        assert (outcome["status"], outcome["exit_status"]) == ("stopped", 0)

    return stop


def by_term_to_run(stage, command):
    return stage.start([*REAPER, "run", "--", *command]).terminate


def wait_until_training(stage, ranks):
    for rank in range(ranks):
        until((stage.folder / f"rank{rank}.pid").exists, SECONDS_TO_START)


def train_and_stop(stage, way, command, ranks):
    """Returns once no process of the job is left."""
    before = set(stage.newcomers())
    stop = way(stage, command)
    wait_until_training(stage, ranks)
    stop()
    until(lambda: set(stage.newcomers()) <= before, SECONDS_TO_END)


def assert_each_rank_saved(stage, ranks):
    saved = sorted(path.name for path in stage.folder.glob("*.pt"))
    assert saved == sorted(f"rank{rank}.pt" for rank in range(ranks)), "a checkpoint is missing"
    checkpoints = [torch.load(stage.folder / f"rank{rank}.pt") for rank in range(ranks)]
    steps = checkpoints[0]["steps"]
    total = sum(range(steps * trainers.BATCH_SIZE))
    assert steps > trainers.STEPS_AFTER_TERM
    assert checkpoints == [
        {"rank": rank, "steps": steps, "total": total, "terms": 1} for rank in range(ranks)
    ]
    assert os.listdir("/dev/shm") == []


@pytest.mark.parametrize(
    ("launcher", "way"),
    [
        ("alone", by_shutdown),
        ("alone", by_the_guardian),
        ("alone", by_term_to_run),
        ("uv run", by_ctrl_c),
        ("torchrun", by_ctrl_c),
        ("torchrun", by_the_guardian),
        ("torchrun", by_stop),
        ("uv run torchrun", by_shutdown),
        ("accelerate launch", by_stop),
        ("mpirun", by_term_to_run),
    ],
)
def test_a_trainer_with_data_workers_saves(stage, launcher, way):
    launch, ranks, seconds_to_save = LAUNCHERS[launcher]
    train_and_stop(stage, way, [*launch, *stage.program(trainers.train, seconds_to_save)], ranks)
    assert_each_rank_saved(stage, ranks)


@pytest.mark.parametrize("way", [by_shutdown, by_stop])
def test_lightning_saves_with_two_ranks(stage, way):
    train_and_stop(stage, way, stage.program(trainers.train_with_lightning), ranks=2)
    assert (stage.folder / "lightning.ckpt").exists(), "the checkpoint is missing"
    checkpoint = torch.load(stage.folder / "lightning.ckpt")
    assert checkpoint["global_step"] == checkpoint["state_dict"]["weight"] == 3
    assert checkpoint["terms"] == [1, 1]
    assert os.listdir("/dev/shm") == []


def test_srun_saves_when_each_task_is_under_run(stage, cluster):
    """proctrack/pgid signals a task's group, and `run` keeps the trainer and its workers out of that."""
    cluster.start("pgid")
    train_and_stop(stage, by_stop, [*SRUN, *REAPER, "run", "--", *stage.program(trainers.train)], ranks=2)
    assert_each_rank_saved(stage, 2)


def test_srun_saves_when_slurm_signals_every_process(stage, cluster):
    """proctrack/linuxproc sends TERM to the data workers too, so they must ignore it."""
    cluster.start("linuxproc")
    train_and_stop(stage, by_shutdown, [*SRUN, *stage.program(trainers.train, 1, "deaf")], ranks=2)
    assert_each_rank_saved(stage, 2)


def test_the_readmes_run_and_stop_lines_leave_a_checkpoint_from_each_rank(stage):
    readme = (ROOT / "README.md").read_text()
    run = re.search(r"^reaper run .*torchrun.*", readme, re.MULTILINE)[0]
    stop = re.search(r"^reaper stop train\b.*", readme, re.MULTILINE)[0]
    shutil.copy(PROGRAMS / "train.py", stage.folder)
    assert stage.start(["sh", "-c", run], cwd=stage.folder).wait() == 0
    wait_until_training(stage, 1)
    ranks = len(stage.events("ranks"))  # Rank 0 takes no step before all have joined.
    assert stage.start(["sh", "-c", stop], cwd=stage.folder).wait(SECONDS_TO_END) == 0
    until(lambda: not stage.newcomers())
    assert_each_rank_saved(stage, ranks)
