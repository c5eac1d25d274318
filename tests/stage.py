"""Starts real processes for a test, and looks at them without reaper's help."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from kit import command_for

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / "tests" / "programs"
REAPER = [sys.executable, "-m", "reaper"]
IN_SANDBOX = os.environ.get("REAPER_SANDBOX") == os.readlink("/proc/self/ns/pid")
NOBODY = 65534
# The capability lets the user read an interpreter that lives in root's home.
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]

_REAL_ROOT = os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[2] != "1"
needs_root = pytest.mark.skipif(not _REAL_ROOT, reason="needs a second user")
needs_fuse = pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK), reason="needs /dev/fuse")


def alive(pid):
    try:
        process = psutil.Process(pid)
        return process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD) or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def living(pids):
    return [pid for pid in pids if alive(pid)]


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.003)
    return result


def pids(entries):
    return {entry["pid"] if isinstance(entry, dict) else entry.pid for entry in entries}


def reasons(entries):
    return {entry.get("pid") or entry["path"]: entry["reason"] for entry in entries}


def next_pid_is(pid):
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))


def wedging_itself(mount):
    """The command of a process, named "stuck", that wedges itself on the file system of `Stage.wedge`."""
    return ["env", "COMM=stuck", sys.executable, str(PROGRAMS / "wedge.py"), str(mount), "0", "--join"]


def is_wedged(pid):
    """For a process of `wedging_itself`. Reading its command line would hang."""
    return "(stuck) D " in Path(f"/proc/{pid}/stat").read_text()


class Stage:
    def __init__(self, folder):
        self.folder = folder
        self.token = "tok" + secrets.token_hex(4)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM")}
        self.env.update(STAGE=str(folder), PYTHONPATH=str(PROGRAMS), TOKEN=self.token)
        self._children = []
        self._reported = []
        self._before = set(psutil.pids())

    def program(self, function, *arguments):
        """The command that runs a function of a file in tests/programs, with `arguments` as strings."""
        return command_for(function, *arguments)

    def start(self, command, *arguments, env=None, **options):
        """Takes a command, or a function for `program`."""
        command = command if isinstance(command, list) else self.program(command, *arguments)
        options.setdefault("stdin", subprocess.DEVNULL)
        self._children.append(subprocess.Popen(command, env=self.env | (env or {}), **options))
        return self._children[-1]

    def run(self, command, *arguments, **options):
        process = self.start(command, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        out, err = (os.fsdecode(text) for text in process.communicate(timeout=90))
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def check(self, function, *arguments, under=(), **options):
        """Runs a program that makes its own assertions, and returns what it printed."""
        result = self.run([*under, *self.program(function, *arguments)], **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def reaper(self, *words, under=(), **options):
        return self.run([*under, *REAPER, *map(str, words)], **options)

    def sweep(self, *words, code=0, **options):
        assert IN_SANDBOX
        result = self.reaper("sweep", "--json", *words, **options)
        assert result.returncode == code, result.stderr + result.stdout
        return json.loads(result.stdout)

    def pid(self, name):
        """Waits until a process has reported under this name."""
        path = self.folder / f"{name}.pid"
        until(path.exists)
        pid = int(path.read_text())
        with suppress(psutil.NoSuchProcess):
            self._reported.append(psutil.Process(pid))
        return pid

    def pids(self, names):
        return [self.pid(name) for name in names.split()]

    def tell(self, name):
        """Lets go a program that is in `wait_for(name)`."""
        (self.folder / f"{name}.pid").write_text("0")

    def events(self, name):
        path = self.folder / f"{name}.events"
        return path.read_text().splitlines() if path.exists() else []

    def wedge(self, count, name="wedged", *options):
        """Returns the pids of wedged processes, and the mount that they hang on."""
        mount = self.folder / f"mount{len(self._children)}"
        mount.mkdir()
        command = [sys.executable, PROGRAMS / "wedge.py", mount, str(count), *options]
        server = self.start(command, env={"COMM": name}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return list(map(int, server.stdout.readline().split())), mount

    def newcomers(self):
        assert IN_SANDBOX
        return living(set(psutil.pids()) - self._before)

    def clear(self):
        for child in self._children:
            if child.stdin and not child.stdin.closed:
                child.stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(2)
        for process in self._reported:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for child in self._children:
            child.kill()
        if IN_SANDBOX:  # Here, whatever is new was started by this test.
            until(lambda: not [_kill(pid) for pid in self.newcomers()])
        for child in self._children:
            with child:
                pass


def _kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
