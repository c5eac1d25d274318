"""Saves under Slurm and systemd, which signal every process of a cgroup at once."""

import time

from cluster import trainer
from node import as_user, eventually

RUN = ["reaper", "run", "--"]


def with_and_without_run(stage, node, seconds):
    """Starts two jobs. The bare one shows what Slurm does by itself. Returns their ids."""
    stage.start(as_user("bob", ["srun", *stage.program(trainer, "bare", seconds)]))
    stage.start(as_user("alice", ["srun", *RUN, *stage.program(trainer, "run", seconds)]))
    node.expect("bare0 run0")
    return node.do(["squeue", "-h", "-o", "%i"]).split()


def test_stop_lets_the_tasks_of_an_srun_save(stage, node):
    node.remove_hooks()
    srun = ["srun", "--ntasks=2", *stage.program(trainer, "task", 3)]
    node.do(node.login("alice", ["reaper", "run", "--name", stage.token, "--detach", "--", *srun]))
    node.expect("task0 task1")

    result = stage.run(node.login("alice", ["reaper", "stop", stage.token, "--grace", "60"]))
    assert stage.events("task0") == stage.events("task1") == ["TERM", "saved"]
    assert result.returncode == 0, result.stderr
    assert node.gone() == {"task0", "task1"}


def test_a_signal_from_scancel_arrives_once(stage, node):
    jobs = with_and_without_run(stage, node, 0)
    for _ in range(3):  # The kernel may merge one pair of signals, but hardly three.
        before = len(stage.events("run0"))
        node.do(["scancel", "--signal", "USR1", *jobs])
        eventually(lambda before=before: len(stage.events("run0")) > before)
        time.sleep(3)
    assert stage.events("bare0") == ["USR1"] * 3
    assert stage.events("run0") == ["USR1"] * 3


def test_scancel_gives_one_term_and_the_whole_kill_wait(stage, node):
    """The save outlasts the default grace of `run`, 30 s, and fits in KillWait, 45 s."""
    jobs = with_and_without_run(stage, node, 35)
    node.do(["scancel", *jobs])
    eventually(lambda: node.gone() == {"bare0", "run0"})
    assert stage.events("bare0") == ["TERM", "saved"]
    assert stage.events("run0") == ["TERM", "saved"]


def test_systemctl_stop_gives_one_term(stage, node):
    node.start_service("alice", [*RUN, *stage.program(trainer, "trainer", 5)])
    node.expect("trainer")
    node.do(["systemctl", "stop", node.unit])
    assert stage.events("trainer") == ["TERM", "saved"] and node.gone() == {"trainer"}
