"""The shipped train.sbatch, whose `sweep --preset all` must be safe on a shared node."""

import subprocess
import time

import psutil
from cluster import engine, orphan, server
from node import EXAMPLES, segment


def train(node, user):
    output = node.finish(node.sbatch(user, "--nodes=1", EXAMPLES / "train.sbatch", "echo", "trained"))
    assert "trained" in output


def test_it_takes_its_users_orphaned_engine_with_its_segment_and_not_another_users(stage, node):
    node.remove_hooks()
    segments = {"alice": segment(), "bob": segment()}
    for user, path in segments.items():
        node.do(node.login(user, stage.program(orphan, engine.__name__, user, path)))
    node.expect("alice bob")
    assert all(path.exists() for path in segments.values())

    train(node, "alice")
    assert node.gone() == {"alice"}
    assert [user for user, path in segments.items() if path.exists()] == ["bob"]


def test_it_spares_what_something_alive_looks_after(stage, node):
    """All run the same program, and only the rank is younger than the other job: each has one reason to stay."""
    node.remove_hooks()
    foreground = node.login("alice", stage.program(server, "foreground"), "-tt")
    stage.start(foreground, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert psutil.Process(node.pid("foreground")).terminal()
    node.start_service("alice", stage.program(server, "system-service"))
    user_service = ["systemd-run", "--user", *node.with_settings(stage.program(server, "user-service"))]
    run = ["reaper", "run", "--name", stage.token, "--detach", "--", *stage.program(server, "run")]
    for command in (user_service, run, stage.program(orphan, server.__name__, "orphan")):
        node.do(node.login("alice", command))
    node.expect("system-service user-service run orphan")
    time.sleep(2)  # Slurm gives a job's start in whole seconds.
    other_job = node.submit("alice", node.ssh(stage.program(server, "rank")))
    node.expect("rank")

    train(node, "alice")
    assert node.gone() == {"orphan"}
    assert node.job_state(other_job) == "RUNNING"
