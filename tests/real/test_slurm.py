"""`sweep` on a real two-node Slurm cluster on loopback. Needs root, and Slurm and munge installed."""

import os
import shlex
import signal
import sys
import time
from pathlib import Path

import common
import for_slurm as programs
import pytest
from slurm_cluster import RUN, shell
from stage import REAPER, ROOT, alive, living, pids, reasons, until

EXAMPLES = ROOT / "examples" / "slurm"
SWEEP = shlex.join([*REAPER, "sweep"])


def live_job(cluster):
    job = cluster.submit("-w", "n1", "--wrap", cluster.python(programs.leak_and_stay))
    return job, cluster.stage.pids("live live-daemon live-retitled")


def ended_job(cluster):
    cluster.output(cluster.submit("-w", "n1", "--wrap", cluster.python(programs.leak_two)))
    return cluster.stage.pids("plain retitled")


@pytest.mark.parametrize("tracker", ["linuxproc", "pgid"])
def test_an_ended_jobs_daemons_go_and_live_jobs_the_script_and_srun_survive(stage, cluster, tracker):
    cluster.start(tracker)
    job, live = live_job(cluster)
    plain, retitled = ended_job(cluster)
    stage.start(common.leave_daemon, "fake", env={"SLURM_JOB_ID": "0"})  # squeue fails on this one.
    assert stage.pid("fake") and pids(stage.sweep("--dry-run")["selected"]) == {plain}
    script = f"srun --ntasks-per-node=1 bash -c '{SWEEP} {stage.token}; echo task alive'; echo script alive"
    output = cluster.output(cluster.submit("-N", "2", "--wrap", script))
    assert (output.count("procs=0"), output.count("task alive"), output.count("script alive")) == (2, 2, 1)
    assert living([plain, retitled, *live]) == live and cluster.state(job) == "RUNNING"


def test_a_suspended_job_and_one_between_steps_are_spared(stage, cluster):
    cluster.start()
    between = cluster.python(programs.leak_one, "between").replace("srun", "srun -N1 -n1 -w n2")
    cluster.submit("-N", "2", "--wrap", f"{between}; sleep 100")
    job, live = live_job(cluster)
    shell(f"scontrol suspend {job}")
    spared = reasons(stage.sweep(stage.token)["spared"])
    assert "suspended" in spared[live[1]] and "running" in spared[stage.pid("between")]
    assert living(live) == live and alive(stage.pid("between"))


def test_a_job_stuck_completing_on_an_orphan_is_released(stage, cluster):
    cluster.start()
    job = cluster.submit("--wrap", cluster.python(programs.stay_beside_an_orphan))
    orphan, _ = stage.pids("orphan task")
    shell(f"scancel {job}")
    time.sleep(5)
    assert cluster.state(job) == "COMPLETING"
    assert pids(stage.sweep()["selected"]) == {orphan}
    until(lambda: cluster.state(job) == "CANCELLED")


def test_the_shipped_prolog_and_epilog_clean_up_and_drain_no_node(stage, cluster):
    if not os.path.ismount("/opt"):
        pytest.skip("the checkout or Python lies under /opt, where the scripts expect reaper")
    Path("/opt/reaper").symlink_to(sys.prefix)
    stage.start(common.leave_daemon, "older", env={"SLURM_JOB_ID": "999"})
    older = stage.pid("older")
    cluster.start(more=f"Prolog={EXAMPLES}/prolog\nEpilog={EXAMPLES}/epilog\n")
    job, live = live_job(cluster)
    assert not alive(older)
    cluster.output(cluster.submit("-w", "n1", "--wrap", cluster.python(programs.leak_vllm)))
    assert living([*stage.pids("plain server worker"), *live]) == live
    shell(f"scancel {job}")
    until(lambda: not living(live[:2]) and cluster.is_idle(), 60)
    log = Path("/var/log/reaper.log").read_text()
    assert log.count("procs=0") == 8 and "error" not in log


def test_the_shipped_batch_script(stage, cluster):
    cluster.start()
    output = cluster.output(
        cluster.submit(EXAMPLES / "train.sbatch", *stage.program(programs.leave_a_daemon_on_each_node))
    )
    assert output.count("procs=0") == 2 and not living(stage.pids("n1 n2"))


def test_with_the_controller_down_it_spares_what_it_cannot_judge(stage, cluster):
    cluster.start()
    daemons = ended_job(cluster)
    stage.start(common.idler, "no-job", stage.token)
    no_job, controller = stage.pid("no-job"), int((RUN / "controller.pid").read_text())
    os.kill(controller, signal.SIGKILL)
    result = stage.sweep(stage.token)
    assert pids(result["selected"]) == {no_job} and living(daemons) == daemons
    assert all("no answer in 3 s" in reasons(result["spared"])[pid] for pid in daemons)
    assert stage.sweep(stage.token, "--exclusive")["reaped"] == 2
