"""examples/tuner.py leaves nothing, however it ends."""

import os
import signal
import subprocess
import sys

import pytest
from stage import ROOT, until

TUNER = [sys.executable, ROOT / "examples" / "tuner.py"]


def test_to_its_end(stage):
    result = stage.run([*TUNER, "--limit", "3", "0", "1000", "0.25", "0"], env={"TMPDIR": str(stage.folder)})
    assert result.stdout.splitlines() == [
        "0: scored 1.0",
        "1000: timed out",
        "0.25: scored 0.8",
        "0: scored 1.0",
    ]
    assert (result.returncode, result.stderr) == (0, "") and not list(stage.folder.iterdir())
    until(lambda: not stage.newcomers())


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.parametrize(("glob", "count"), [("trial-*", 1), ("trial-*/litter-*", 3)], ids=["early", "busy"])
def test_cut_short(stage, number, status, glob, count):
    tuner = stage.start(
        [*TUNER, "--limit", "1000", *["1000"] * 6],
        env={"TMPDIR": str(stage.folder)},
        start_new_session=True,
        stderr=subprocess.DEVNULL,
    )
    until(lambda: len(list(stage.folder.glob(glob))) >= count)
    os.killpg(tuner.pid, number)
    assert tuner.wait(30) == status
    until(lambda: not stage.newcomers())
    assert not list(stage.folder.iterdir())
