"""The tests move themselves into tools/sandbox. Where they cannot, only those marked `anywhere` run."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings
from stage import IN_SANDBOX, ROOT, Stage

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "anywhere: signals by id only, so it is safe outside the sandbox")
    # Started in the background or under nohup, the tests would pass ignored signals on to their programs.
    for number in (
        signal.SIGHUP,
        signal.SIGINT,
        signal.SIGQUIT,
        signal.SIGTSTP,
        signal.SIGTTIN,
        signal.SIGTTOU,
    ):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    sandbox = str(ROOT / "tools" / "sandbox")
    if not IN_SANDBOX and subprocess.run([sandbox, "true"], capture_output=True).returncode == 0:
        config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
        os.execv(sandbox, [sandbox, sys.executable, "-m", "pytest", *config.invocation_params.args])


def pytest_runtest_setup(item):
    if not IN_SANDBOX and not item.get_closest_marker("anywhere"):
        pytest.skip("refused: tools/sandbox cannot make a private PID namespace here")


def ipc_files():
    return {*Path("/dev/shm").iterdir(), *Path("/tmp").glob("pymp-*"), *Path("/tmp").glob("torchelastic_*")}


@pytest.fixture
def stage(monkeypatch):
    folder = Path(tempfile.mkdtemp(prefix="stage-"))
    folder.chmod(0o1777)
    stage, before = Stage(folder), ipc_files()
    for name in ("STAGE", "TOKEN", "PYTHONPATH"):
        monkeypatch.setenv(name, stage.env[name])
    yield stage
    stage.clear()
    shutil.rmtree(folder, ignore_errors=True)
    if IN_SANDBOX:
        # What a killed program leaves would count in a later test's sweep.
        for path in {*Path("/tmp").glob(".reaper-*"), *ipc_files() - before}:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@pytest.fixture
def foreign_storage(stage):
    """Stands in for a network file system: ramfs is none of the kinds that reaper knows to be local."""
    mount = stage.folder / "ramfs"
    mount.mkdir()
    subprocess.run(["mount", "-t", "ramfs", "ramfs", mount], check=True)
    yield mount
    subprocess.run(["umount", "--lazy", mount], check=True)


@pytest.fixture(scope="session")
def crowd():
    """Starts a daemon of many idle processes in one of the benchmark's shapes, and returns its root."""
    subprocess.run(
        ["cc", "-O2", "-w", "-static", "-pthread", "-o", "/tmp/crowd", ROOT / "benches/native.c"], check=True
    )

    def start(shape, count, *words):
        limits = (
            Path("/proc/sys/kernel/pid_max").read_text(),
            Path("/proc/sys/kernel/threads-max").read_text(),
        )
        own_limit = psutil.Process().rlimit(psutil.RLIMIT_NPROC)[0]
        if count + 4000 > min(*map(int, limits), own_limit if own_limit > 0 else 1 << 30):
            pytest.skip(f"this node has no room for {count} processes")
        return int(subprocess.check_output(["/tmp/crowd", "crowd", shape, str(count), *words]))

    return start
