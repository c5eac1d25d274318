"""`sweep` on a real two-node Slurm cluster on loopback. Needs root, and Slurm and munge installed."""

import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import common
import for_slurm as programs
import pytest
from slurm_cluster import RUN, shell
from stage import (
    AS_NOBODY,
    REAPER,
    ROOT,
    alive,
    is_wedged,
    living,
    needs_fuse,
    pids,
    reasons,
    until,
    wedging_itself,
)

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
    stage.start(
        common.leave_daemon, "fake", env={"SLURM_JOB_ID": "0", "SLURMD_NODENAME": "n1"}
    )  # squeue fails on this one.
    assert stage.pid("fake") and pids(stage.sweep("--dry-run")["selected"]) == {plain}
    script = f"srun --ntasks-per-node=1 bash -c '{SWEEP} {stage.token}; echo task alive'; echo script alive"
    output = cluster.output(cluster.submit("-N", "2", "--wrap", script))
    assert (output.count("procs=0"), output.count("task alive"), output.count("script alive")) == (2, 2, 1)
    assert living([plain, retitled, *live]) == [retitled, *live] and cluster.state(job) == "RUNNING"

    # Its title has wiped out its environment, so it is in doubt for as long as an older job lives.
    assert f"could be from live job {job}" in output
    shell(f"scancel {job}")
    until(cluster.is_idle, 60)
    assert retitled in pids(stage.sweep(stage.token)["selected"]) and not alive(retitled)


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


@pytest.fixture
def log(cluster):
    """Installs reaper where the shipped scripts expect it. Returns a function that reads their log."""
    if not os.path.ismount("/opt"):
        pytest.skip("the checkout or Python lies under /opt, where the scripts expect reaper")
    Path("/opt/reaper").symlink_to(sys.prefix)
    (path := Path("/var/log/reaper.log")).touch()
    return path.read_text


def test_the_shipped_prolog_and_epilog_clean_up_and_drain_no_node(stage, cluster, log):
    stage.start(common.leave_daemon, "older", env={"SLURM_JOB_ID": "999", "SLURMD_NODENAME": "n1"})
    stage.start(common.leave_daemon, "heir", env={"SLURM_JOB_ID": "999"})
    older, heir = stage.pids("older heir")
    cluster.start(more=f"Prolog={EXAMPLES}/prolog\nEpilog={EXAMPLES}/epilog\n")
    job, live = live_job(cluster)
    assert not alive(older)
    cluster.output(cluster.submit("-w", "n1", "--wrap", cluster.python(programs.leak_vllm)))
    plain, server, worker = stage.pids("plain server worker")
    assert living([plain, server, worker, *live]) == live
    shell(f"scancel {job}")
    until(lambda: not living(live[:2]) and cluster.is_idle(), 60)
    assert log().count("procs=0") == 4 and "error" not in log() and alive(heir)
    assert all(f" ending pid={pid} user=root " in log() for pid in (older, plain, server, worker))


def test_the_shipped_health_check_logs_a_leftover_and_touches_nothing(stage, cluster, log):
    assert stage.run([EXAMPLES / "health-check"]).returncode == 0 and log() == ""
    cluster.start(more=f"HealthCheckProgram={EXAMPLES}/health-check\nHealthCheckInterval=1\n")
    plain, _ = ended_job(cluster)
    until(lambda: re.search(rf"take +{plain} .*its Slurm job 1 has ended", log()), 60)
    assert alive(plain) and cluster.is_idle() and "procs=1 gpu_mem=n/a reaped=0 removed=0 check" in log()


@needs_fuse
def test_the_draining_epilog_drains_only_for_what_cannot_be_ended(stage, cluster, log):
    cluster.start(more=f"Epilog={EXAMPLES}/epilog-drain\n")
    job = ["sbatch", "-w", "n1", "-D", "/", "-o", "/dev/null", "--wrap", "true"]
    stage.start([*AS_NOBODY, *stage.program(common.leave_daemon, "stray")])
    stray = stage.pid("stray")
    stage.run([*AS_NOBODY, *job])
    until(lambda: not alive(stray) and cluster.is_idle(), 60)

    stuck = stage.start([*AS_NOBODY, *wedging_itself(stage.wedge(0)[1])])
    until(lambda: is_wedged(stuck.pid))
    stage.run([*AS_NOBODY, *job])
    reason = until(lambda: shell("sinfo -hR -n n1 -o %E"), 60)
    assert reason.startswith("reaper: job 2 left something that cannot be ended (procs=1 ")
    assert f"still there: {stuck.pid} (stuck)" in log() and shell("sinfo -hN -n n2 -o %t") == "idle"


@needs_fuse
def test_the_unkillable_step_program_says_what_is_stuck_and_where(stage, cluster, log):
    cluster.start(more=f"UnkillableStepProgram={EXAMPLES}/unkillable\nUnkillableStepTimeout=2\n")
    command = shlex.join(wedging_itself(stage.wedge(0)[1]))
    script = f"echo $$ >draft; mv draft stuck.pid; exec {command}"
    job = cluster.submit("--wrap", shlex.join(["srun", "sh", "-c", script]))
    stuck = stage.pid("stuck")
    until(lambda: is_wedged(stuck))
    shell(f"scancel {job}")
    until(lambda: f"unkillable step in job {job}:" in log(), 60)
    assert re.search(rf"take +{stuck} .*in Slurm job {job}; in the kernel: state D", log()), log()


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
