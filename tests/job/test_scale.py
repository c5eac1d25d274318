"""Very many victims, and extreme shapes, with few descriptors."""

import json

import for_scale as programs
import psutil
import pytest
from reaper import descendants, reap
from stage import until


@pytest.mark.parametrize(("shape", "count"), [("tree", 25_000), ("deep", 1100), ("flat", 20_001)])
def test_reap(stage, crowd, shape, count):
    root = crowd(shape, count)
    assert len(descendants(root)) == count - 1
    drawn = stage.reaper("tree", "--pid", root)
    assert drawn.returncode == 0 and max(map(len, drawn.stdout.splitlines())) < 200
    assert stage.check(programs.reap_and_count, root, under=["prlimit", "--nofile=64"]) == f"True {count}\n"
    until(lambda: len(psutil.pids()) < 100)
    assert stage.newcomers() == []


@pytest.mark.parametrize(("shape", "count"), [("tree", 5000), ("deep", 500), ("orphans", 5001)])
def test_sweep(stage, crowd, shape, count):
    crowd(shape, count, stage.token)
    result = stage.sweep(stage.token, under=["prlimit", "--nofile=64"])
    assert result["reaped"] == count - (shape == "orphans") and stage.newcomers() == []


def test_children_of_2000_threads(stage):
    stage.start(programs.many_threads)
    root, *children = stage.pids("root " + " ".join(map(str, range(0, 2000, 100))))
    assert len(json.loads(stage.reaper("tree", "--json", "--pid", root).stdout)["processes"]) == 21
    assert {entry.pid for entry in reap(root).graceful} == {root, *children}
