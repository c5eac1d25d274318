"""srun turns TERM into SIGKILL for its tasks, so a ladder signals its step through Slurm."""

import shlex
import signal
import subprocess

import common
import for_run as programs
import psutil
import pytest
from slurm_cluster import RUN, shell
from stage import REAPER, alive, living, until

SAVED = ["TERM", "saved"]


def two_savers(stage, *options):
    return ["srun", "--nodes=2", *options, *stage.program(programs.saver_of_a_task, "rank")]


@pytest.mark.parametrize("wrapper", ["exec {}", "{} 2>&1 | tee log"])
def test_stop_lets_the_tasks_save(stage, cluster, wrapper):
    cluster.start()
    name = ["--state-dir", stage.folder]
    script = wrapper.format(shlex.join(two_savers(stage)))
    stage.reaper("run", "--name=job", *name, "--detach", "--", "bash", "-c", script, cwd=stage.folder)
    stage.pids("rank0 rank1")
    assert stage.reaper("stop", "job", *name, "--grace", "20").returncode == 0
    assert stage.events("rank0") == stage.events("rank1") == SAVED


def test_a_reaper_in_a_batch_job_ends_its_own_step_and_no_other(stage, cluster):
    cluster.start()
    other = shlex.join(["srun", "--overlap", "-N1", "-n1", *stage.program(common.idler, "other")])
    owner = shlex.join(stage.program(programs.own, shlex.join(two_savers(stage, "--overlap"))))
    cluster.submit("--nodes=2", "--wrap", f"{other} & {owner}; wait")
    owner, other, *_ = stage.pids("owner other rank0 rank1")
    stage.tell("go")
    until(lambda: not alive(owner))
    assert stage.events("rank0") == stage.events("rank1") == SAVED and alive(other)


def test_an_srun_that_is_still_queueing_gives_up(stage, cluster):
    cluster.start()
    srun = stage.start(["srun", "--begin=now+1hour", "true"])
    until(lambda: shell("squeue -h -o %T") == "PENDING")
    assert stage.reaper("stop", "--pid", srun.pid, "--grace", "20").returncode == 0
    until(lambda: not shell("squeue -h"))


@pytest.mark.parametrize("tracker", ["linuxproc", "pgid"])
def test_scancels_signal_arrives_once_under_run(stage, cluster, tracker):
    cluster.start(tracker)
    step = shlex.join(["srun", *REAPER, "run", "--", *stage.program(programs.count_signals, "rank")])
    job = cluster.submit("--nodes=2", "--wrap", step)
    stage.pids("rank0 rank1")
    shell(f"scancel --signal=USR1 {job}")
    cluster.output(job)
    assert stage.events("rank0") == stage.events("rank1") == ["SIGUSR1"]


def test_with_the_controller_down_stop_says_so_and_the_tasks_save_once_it_is_back(stage, cluster):
    cluster.start()
    srun = stage.start(two_savers(stage))
    ranks = stage.pids("rank0 rank1")
    controller = psutil.Process(int((RUN / "controller.pid").read_text()))
    controller.send_signal(signal.SIGSTOP)
    result = stage.reaper("stop", "--pid", srun.pid, "--grace", "1")
    assert result.returncode == 2 and "Slurm cannot be asked" in result.stderr and living(ranks) == ranks
    stop = stage.start([*REAPER, "stop", "--pid", str(srun.pid)], stderr=subprocess.PIPE, text=True)
    assert "Slurm cannot be asked" in stop.stderr.readline() and stage.events("rank0") == []
    controller.send_signal(signal.SIGCONT)
    assert stop.wait(30) == 0 and stage.events("rank0") == stage.events("rank1") == SAVED
