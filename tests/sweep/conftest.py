import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def litter():
    """Makes files where the presets look, which the sandbox keeps private."""
    made = []

    def make(*paths):
        for path in map(Path, paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("x")
            made.append(Path(*path.parts[: 4 if path.parts[1] == "dev" else 3]))

    yield make
    subprocess.run(["rm", "-rf", *made], check=True)


@pytest.fixture
def squeue(stage):
    """Stands in for Slurm's commands, each of which notes its arguments. tests/real has the real ones."""

    def install(script, *, kill_wait=30, private_data="none", sacct="exit 1"):
        scontrol = f"echo 'KillWait = {kill_wait} sec'; echo 'PrivateData = {private_data}'"
        (stage.folder / "bin").mkdir(exist_ok=True)
        for name, text in (("squeue", script), ("scontrol", scontrol), ("sacct", sacct)):
            (stage.folder / "bin" / name).write_text(
                f'#!/bin/sh\necho "$*" >>{stage.folder}/{name}.events\n{text}'
            )
            (stage.folder / "bin" / name).chmod(0o755)
        stage.env["PATH"] = f"{stage.folder}/bin:{os.environ['PATH']}"

    return install


@pytest.fixture
def settings(stage):
    """Writes the user's settings file, and returns its path."""

    def write(text):
        path = stage.folder / "reaper.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        path.chmod(0o644)
        stage.env["XDG_CONFIG_HOME"] = str(stage.folder)
        return path

    return write
