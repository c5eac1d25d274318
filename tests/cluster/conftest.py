"""These tests sweep a whole node for real, with no sandbox. They run only in the guest of `make test-cluster`."""

import shutil
import tempfile
from pathlib import Path

import pytest
from stage import Stage

if "reaper.guest" not in Path("/proc/cmdline").read_text().split():
    raise pytest.UsageError("tests/cluster runs only in the guest of `make test-cluster`")

pytest.register_assert_rewrite("node")
from node import Node  # noqa: E402


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(600))  # The guest's processor may be emulated.


@pytest.fixture
def stage():
    folder = Path(tempfile.mkdtemp(prefix="stage-"))
    folder.chmod(0o1777)
    stage = Stage(folder)
    yield stage
    stage.clear()
    shutil.rmtree(folder)


@pytest.fixture
def node(stage):
    """An idle node, with the shipped Prolog and Epilog."""
    node = Node(stage)
    yield node
    node.show_logs()
    node.clear()
