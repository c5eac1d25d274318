"""`sweep` on a real two-node Slurm cluster on loopback. Needs root, and Slurm and munge installed."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from stage import REAPER, ROOT, alive, living, pids, reasons, until

RUN = Path("/run/cluster")
EXAMPLES = ROOT / "examples" / "slurm"
SWEEP = shlex.join([*REAPER, "sweep"])
CONFIGURATION = f"""
ClusterName=test
SlurmctldHost={os.uname().nodename.partition(".")[0]}(127.0.0.1)
SlurmUser=root
StateSaveLocation={RUN}
SlurmdSpoolDir={RUN}/%n
SlurmdPidFile={RUN}/%n.pid
SlurmctldPidFile={RUN}/controller.pid
SlurmdLogFile={RUN}/%n.log
SlurmctldLogFile={RUN}/controller.log
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
KillWait=2
NodeName=n[1-2] NodeHostname=localhost,localhost NodeAddr=127.0.0.1,127.0.0.1 Port=[17001-17002] CPUs=4
PartitionName=all Nodes=n[1-2] Default=YES State=UP
"""


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, timeout=30).stdout.strip()


class Cluster:
    def __init__(self, stage):
        self.stage = stage
        stage.env["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}:/usr/sbin"

    def start(self, tracker="linuxproc", more=""):
        Path("/etc/slurm/slurm.conf").write_text(f"{CONFIGURATION}ProctrackType=proctrack/{tracker}\n{more}")
        for folder in (RUN / "n1", RUN / "n2", Path("/run/munge")):
            folder.mkdir(parents=True)
        (RUN / "key").write_bytes(os.urandom(128))
        (RUN / "key").chmod(0o600)
        munge = f"munged --key-file={RUN}/key --log-file={RUN}/munge.log --seed-file={RUN}/seed"
        self.stage.start(["sh", "-ec", f"{munge}; slurmctld -c; slurmd -N n1; slurmd -N n2"]).wait()
        until(self.is_idle)

    def is_idle(self):
        return shell("timeout 2 sinfo -hN -o %t").split() == ["idle", "idle"]

    def submit(self, *words):
        options = ["--parsable", "-o", f"{self.stage.folder}/%j.out", "-D", self.stage.folder]
        result = self.stage.run(["sbatch", *options, *words])
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def state(self, job):
        return shell(f"squeue -h -t all -j {job} -o %T")

    def output(self, job):
        """Waits for the job to succeed."""
        until(lambda: self.state(job) not in ("PENDING", "RUNNING", "COMPLETING"), 60)
        text = (self.stage.folder / f"{job}.out").read_text()
        assert self.state(job) == "COMPLETED", text
        return text

    def python(self, code):
        """A job step whose processes all carry the token."""
        return f"srun {shlex.join(self.stage.program(code, self.stage.token))}"


@pytest.fixture
def cluster(stage):
    """The mounts are private to the sandbox."""
    covered = ["/run", "/etc/slurm", "/opt", "/var/log"]
    if any(
        str(ROOT).startswith(f"{folder}/") or sys.base_prefix.startswith(f"{folder}/") for folder in covered
    ):
        covered.remove("/opt")
    for folder in covered:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "cluster", folder], check=True)
    shell(
        "PATH=$PATH:/usr/sbin ip address add 127.0.0.2/8 dev lo"
    )  # Slurm's look-ups do not count 127.0.0.1.
    yield Cluster(stage)
    stage.clear()
    subprocess.run(["umount", "--lazy", *covered], check=True)


def leak(name, retitle=""):
    return f"daemon() and (os.closerange(0, 3), {retitle or 'None'}, idle({name!r})); wait_for({name!r})\n"


def live_job(cluster):
    code = leak("live-daemon") + leak("live-retitled", "title(TOKEN + '::live')") + "idle('live')"
    job = cluster.submit("-w", "n1", "--wrap", cluster.python(code))
    return job, cluster.stage.pids("live live-daemon live-retitled")


def ended_job(cluster):
    code = leak("plain") + leak("retitled", "title(TOKEN + '::ended')")
    cluster.output(cluster.submit("-w", "n1", "--wrap", cluster.python(code)))
    return cluster.stage.pids("plain retitled")


@pytest.mark.parametrize("tracker", ["linuxproc", "pgid"])
def test_an_ended_jobs_daemons_go_and_live_jobs_the_script_and_srun_survive(stage, cluster, tracker):
    cluster.start(tracker)
    job, live = live_job(cluster)
    plain, retitled = ended_job(cluster)
    stage.start("daemon() and idle('fake')", env={"SLURM_JOB_ID": "0"})  # squeue fails on this one.
    assert stage.pid("fake") and pids(stage.sweep("--dry-run")["selected"]) == {plain}
    script = f"srun --ntasks-per-node=1 bash -c '{SWEEP} {stage.token}; echo task alive'; echo script alive"
    output = cluster.output(cluster.submit("-N", "2", "--wrap", script))
    assert (output.count("procs=0"), output.count("task alive"), output.count("script alive")) == (2, 2, 1)
    assert living([plain, retitled, *live]) == live and cluster.state(job) == "RUNNING"


def test_a_suspended_job_and_one_between_steps_are_spared(stage, cluster):
    cluster.start()
    between = cluster.python(leak("between")).replace("srun", "srun -N1 -n1 -w n2")
    cluster.submit("-N", "2", "--wrap", f"{between}; sleep 100")
    job, live = live_job(cluster)
    shell(f"scontrol suspend {job}")
    spared = reasons(stage.sweep(stage.token)["spared"])
    assert "suspended" in spared[live[1]] and "running" in spared[stage.pid("between")]
    assert living(live) == live and alive(stage.pid("between"))


def test_a_job_stuck_completing_on_an_orphan_is_released(stage, cluster):
    cluster.start()
    job = cluster.submit("--wrap", cluster.python("daemon() and idle('orphan'); idle('task')"))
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
    stage.start("daemon() and idle('older')", env={"SLURM_JOB_ID": "999"})
    older = stage.pid("older")
    cluster.start(more=f"Prolog={EXAMPLES}/prolog\nEpilog={EXAMPLES}/epilog\n")
    job, live = live_job(cluster)
    assert not alive(older)
    code = (
        leak("plain")
        + leak("server", "title('VLLM::APIServer_0')")
        + leak("worker", "title('VLLM::EngineCore')")
    )
    cluster.output(cluster.submit("-w", "n1", "--wrap", cluster.python(code)))
    assert living([*stage.pids("plain server worker"), *live]) == live
    shell(f"scancel {job}")
    until(lambda: not living(live[:2]) and cluster.is_idle(), 60)
    log = Path("/var/log/reaper.log").read_text()
    assert log.count("procs=0") == 8 and "error" not in log


def test_the_shipped_batch_script(stage, cluster):
    cluster.start()
    code = "name = os.environ['SLURMD_NODENAME']; daemon() and idle(name); wait_for(name)"
    output = cluster.output(cluster.submit(EXAMPLES / "train.sbatch", *stage.program(code)))
    assert output.count("procs=0") == 2 and not living(stage.pids("n1 n2"))


def test_with_the_controller_down_it_spares_what_it_cannot_judge(stage, cluster):
    cluster.start()
    daemons = ended_job(cluster)
    stage.start("idle('no-job')", stage.token)
    no_job, controller = stage.pid("no-job"), int((RUN / "controller.pid").read_text())
    os.kill(controller, signal.SIGKILL)
    result = stage.sweep(stage.token)
    assert pids(result["selected"]) == {no_job} and living(daemons) == daemons
    assert all("no answer in 3 s" in reasons(result["spared"])[pid] for pid in daemons)
    assert stage.sweep(stage.token, "--exclusive")["reaped"] == 2
