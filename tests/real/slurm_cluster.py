"""A real two-node Slurm cluster on loopback. Tests get it from the `cluster` fixture."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from stage import until

RUN = Path("/run/cluster")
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
        # From 23.11 slurmd always loads a cgroup plugin. That of v1 needs no D-Bus, and stays unused.
        Path("/etc/slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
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

    def python(self, function, *arguments):
        """A job step whose processes all carry the token."""
        return f"srun {shlex.join(self.stage.program(function, *arguments, self.stage.token))}"
