"""The guest's node, as its administrator and its two users, alice and bob, see it."""

import pwd
import secrets
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
from stage import ROOT, alive, living

EXAMPLES = ROOT / "examples" / "slurm"
SLURM = Path("/etc/slurm")
LOG = Path("/var/log/reaper.log")
USERS = ("alice", "bob")
PASSED_ON = ("PATH", "STAGE", "TOKEN")


def eventually(condition, seconds=120):
    """As stage.until, at a pace that leaves an emulated processor to the programs under test."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.3)
    return result


def segment():
    """A name as multiprocessing.shared_memory makes them."""
    return Path(f"/dev/shm/psm_{secrets.token_hex(4)}")


def as_user(user, command):
    identity = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
    return [*identity, "env", f"HOME=/home/{user}", f"USER={user}", f"LOGNAME={user}", *command]


class Node:
    def __init__(self, stage):
        self.stage = stage
        self.unit = f"{stage.token}.service"
        self._configuration = (SLURM / "slurm.conf").read_text()
        self._pids = {}
        for hook in ("prolog", "epilog"):
            shutil.copyfile(EXAMPLES / hook, SLURM / hook)
        LOG.write_text("")
        eventually(lambda: self.state() == "idle")

    def do(self, command):
        """Runs a step of the set-up, which must succeed."""
        result = self.stage.run(command)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def with_settings(self, command):
        """For sshd and systemd, which pass no environment on."""
        return ["env", *(f"{name}={self.stage.env[name]}" for name in PASSED_ON), *command]

    def ssh(self, command, *options):
        return ["ssh", *options, "localhost", shlex.join(self.with_settings(command))]

    def login(self, user, command, *options):
        """The command in a login of its own. Started directly, it would belong to the tests' own service."""
        return as_user(user, self.ssh(command, *options))

    def start_service(self, user, command):
        self.do(
            ["systemd-run", "--collect", "--unit", self.unit, "--uid", user, *self.with_settings(command)]
        )

    def sbatch(self, user, *words):
        return self.do(
            as_user(user, ["sbatch", "--parsable", "-D", self.stage.folder, "-o", "%j.out", *words])
        )

    def submit(self, user, *commands):
        """Returns the id of a job that runs the commands in turn."""
        return self.sbatch(user, "--wrap", " && ".join(map(shlex.join, commands)))

    def state(self):
        return self.stage.run(["sinfo", "-h", "-o", "%t"]).stdout.strip()

    def job_state(self, job):
        return self.do(["squeue", "-h", "-t", "all", "-j", job, "-o", "%T"])

    def finish(self, job):
        """Waits until the job has succeeded and its Epilog has run, and returns its output."""
        eventually(lambda: self.job_state(job) not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING"))
        assert self.job_state(job) == "COMPLETED"
        return (self.stage.folder / f"{job}.out").read_text()

    def pid(self, name):
        """Waits until a process has reported under this name."""
        eventually((self.stage.folder / f"{name}.pid").exists)
        self._pids[name] = self.stage.pid(name)
        return self._pids[name]

    def expect(self, names):
        for name in names.split():
            assert alive(self.pid(name))

    def gone(self):
        """The names of the expected processes that have ended."""
        return {name for name, pid in self._pids.items() if not alive(pid)}

    def remove_hooks(self):
        """For tests of what a user's own command does: the site's sweeps would come before it, or end it."""
        for hook in ("prolog", "epilog"):
            (SLURM / hook).write_text("#!/bin/sh\n")

    def configure(self, lines):
        if (SLURM / "slurm.conf").read_text() != self._configuration + lines:
            (SLURM / "slurm.conf").write_text(self._configuration + lines)
            self.do(["systemctl", "restart", "slurmctld", "slurmd"])
            eventually(lambda: self.state() == "idle")

    def show_logs(self):
        """pytest shows this for a test that failed."""
        for path in (LOG, *sorted(self.stage.folder.glob("*.out"))):
            print(f"{path}:\n{path.read_text()}")

    def clear(self):
        self.remove_hooks()
        self.do(["scancel", "--quiet", "--partition", "all"])
        eventually(lambda: not self._kill_users_processes() and not self.do(["squeue", "-h"]))
        uids = [pwd.getpwnam(user).pw_uid for user in USERS]
        self.stage.run(["systemctl", "stop", self.unit, *(f"user-{uid}.slice" for uid in uids)])
        subprocess.run(["find", "/dev/shm", "-mindepth", "1", "-delete"], check=True)
        for uid in uids:
            shutil.rmtree(f"/tmp/.reaper-{uid}", ignore_errors=True)
        if self.state().startswith("dr"):
            self.do(["scontrol", "update", "NodeName=node", "State=RESUME"])
        self.configure("")

    def _kill_users_processes(self):
        found = [each for each in psutil.process_iter(["username"]) if each.info["username"] in USERS]
        for process in found:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return living(each.pid for each in found)
