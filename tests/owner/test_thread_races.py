"""Spawns, stops and time limits in several threads, against each other and against the interpreter's exit."""

import os
from pathlib import Path

import for_trials as programs
import pytest
from stage import until


@pytest.mark.parametrize("seed", range(int(os.environ.get("REAPER_RACES", 10))))
def test_nothing_is_lost_and_nothing_raises(stage, seed):
    (stage.folder / stage.token).symlink_to("/bin/sleep")
    with open(stage.folder / "errors", "w") as errors:
        assert stage.start(programs.race, seed, stage.folder / stage.token, stderr=errors).wait(60) == 0
    until(lambda: not stage.newcomers())
    assert (stage.folder / "errors").read_text() == ""
    assert not list(Path("/tmp").glob(".reaper-*/*"))


def test_a_shutdown_from_a_signal_handler_neither_hangs_nor_leaves_records(stage):
    (stage.folder / stage.token).symlink_to("/bin/sleep")
    result = stage.run(programs.shut_down_from_a_handler, stage.folder / stage.token)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    assert not list(Path("/tmp").glob(".reaper-*/*"))
