"""Sweeps that meet another user's live job."""

import json

import psutil
from cluster import orphan, rank, server, until_told
from node import as_user, eventually
from stage import alive, pids


def keeper_of_extern_step(job):
    for process in psutil.process_iter(["cmdline"]):
        if f"slurmstepd: [{job}.extern]" in " ".join(process.info["cmdline"]):
            return next((child.pid for child in process.children() if child.name() == "sleep"), None)


def test_roots_sweep_of_a_users_job_is_not_called_clean_and_leaves_the_extern_step(stage, node):
    job = node.submit("alice", ["srun", *stage.program(rank, "task")])
    node.expect("task")
    keeper = eventually(lambda: keeper_of_extern_step(job))

    result = stage.reaper("sweep", "--job", job)
    assert alive(keeper) and node.gone() == set() and node.job_state(job) == "RUNNING"
    assert result.returncode in (2, 3), result.stdout + result.stderr


def hidden_job(stage, node):
    """A live job of alice's, with a daemon and a rank over ssh, that Slurm does not show to bob."""
    node.configure("PrivateData=jobs\n")
    job = node.submit(
        "alice",
        stage.program(orphan, server.__name__, "daemon"),
        node.ssh(stage.program(orphan, rank.__name__, "rank")),
        stage.program(until_told, "job"),
    )
    node.expect("daemon rank job")
    assert job in node.do(as_user("alice", ["squeue", "-h"])) and not node.do(
        as_user("bob", ["squeue", "-h"])
    )
    return job


def bobs_selection(stage, node, *words):
    result = stage.run(node.login("bob", ["reaper", "sweep", "--json", *words]))
    assert result.returncode in (0, 2), result.stderr
    return pids(json.loads(result.stdout)["selected"])


def test_private_data_makes_no_live_job_look_ended(stage, node):
    job = hidden_job(stage, node)
    helper = ["env", f"SLURM_JOB_ID={job}", *stage.program(orphan, rank.__name__, "bobs-helper")]
    node.do(node.login("bob", helper))
    node.expect("bobs-helper")

    assert bobs_selection(stage, node, "--all-users", "--dry-run") == set()
    assert bobs_selection(stage, node, "--all-users", "--dry-run", "--preset", "all") == set()
    assert bobs_selection(stage, node) == set() and node.gone() == set()


def test_private_data_makes_no_user_look_jobless(stage, node):
    hidden_job(stage, node)
    assert bobs_selection(stage, node, "--user", "alice", "--whole-user", "--dry-run") == set()
