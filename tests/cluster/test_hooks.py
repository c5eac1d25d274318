"""The shipped Prolog, Epilog, health check and UnkillableStepProgram."""

import re
import shlex
from pathlib import Path

from cluster import engine, orphan, rank, serving, until_told
from node import LOG, SLURM, USERS, eventually, segment
from stage import is_wedged, wedging_itself


def test_they_drain_no_node_and_leave_live_jobs_and_their_files_alone(stage, node):
    jobs, files = [], []
    for user in USERS:
        own = [segment(), segment(), Path(f"/dev/shm/vllm-model-{user}")]  # Only the first is held.
        jobs.append(node.submit(user, ["srun", *stage.program(serving, user, *own)]))
        node.expect(f"{user} {user}-engine")
        files += own
    LOG.write_text("")

    for user in USERS:
        node.finish(node.submit(user, ["true"]))
    assert node.gone() == set()
    assert [path for path in files if not path.exists()] == []
    assert [node.job_state(job) for job in jobs] == ["RUNNING", "RUNNING"] and node.state() == "mix"
    assert LOG.read_text().count("procs=0") >= 4  # Two Prologs and two Epilogs.


def test_the_prolog_takes_another_users_orphaned_engine_and_its_segment(stage, node):
    path = segment()
    node.do(node.login("bob", stage.program(orphan, engine.__name__, "engine", path)))
    node.expect("engine")
    assert path.exists()

    node.submit("alice", stage.program(until_told, "job"))
    node.expect("job")
    assert node.gone() == {"engine"} and not path.exists()


def test_an_ended_jobs_leftovers_go(stage, node):
    """Slurm's tracker ends the first engine, but leaves its segment. It never sees the second."""
    paths = [segment(), segment()]
    job = node.submit(
        "alice",
        stage.program(orphan, engine.__name__, "tracked", paths[0]),
        node.ssh(stage.program(orphan, engine.__name__, "untracked", paths[1])),
        stage.program(until_told, "job"),
    )
    node.expect("tracked untracked job")
    assert all(path.exists() for path in paths)

    stage.tell("end-job")
    node.finish(job)
    assert node.gone() == {"tracked", "untracked", "job"}
    assert [path for path in paths if path.exists()] == []
    assert node.state() == "idle"


def test_ranks_started_over_ssh_and_their_files_go_with_the_users_last_job_and_are_logged(stage, node):
    files = {name: Path(f"/dev/shm/{stage.token}-{name}") for name in ("rank0", "rank1", "bobs")}
    node.do(node.login("bob", stage.program(orphan, rank.__name__, "bobs", files["bobs"])))
    ranks = [node.ssh(stage.program(orphan, rank.__name__, name, files[name])) for name in ("rank0", "rank1")]
    first = node.submit("alice", *ranks, stage.program(until_told, "first"))
    node.expect("bobs rank0 rank1 first")
    last = node.submit("alice", stage.program(until_told, "last"))
    node.expect("last")

    stage.tell("end-first")
    node.finish(first)
    assert node.gone() == {"first"} and all(path.exists() for path in files.values())

    stage.tell("end-last")
    node.finish(last)
    assert node.gone() == {"first", "last", "rank0", "rank1"}
    assert [name for name, path in files.items() if path.exists()] == ["bobs"]
    assert node.state() == "idle"

    lines = LOG.read_text().splitlines()
    for name in ("rank0", "rank1"):
        command = f"cluster.py orphan rank {name} {files[name]}"
        about_it = [line for line in lines if re.search(rf"\b{node.pid(name)}\b", line)]
        assert any("alice" in line and command in line for line in about_it)
        assert any(str(files[name]) in line for line in lines if "cluster.py" not in line)


def test_the_health_check_logs_a_leftover_and_touches_nothing(stage, node):
    path = segment()
    node.do(node.login("bob", stage.program(orphan, engine.__name__, "engine", path)))
    node.expect("engine")

    node.configure(f"HealthCheckProgram={SLURM}/health-check\nHealthCheckInterval=10\n")
    eventually(lambda: re.search(rf"take +{node.pid('engine')} .*launcher has died", LOG.read_text()))
    assert node.gone() == set() and path.exists() and node.state() == "idle"


def test_the_unkillable_step_program_says_what_is_stuck(stage, node):
    node.configure(f"UnkillableStepProgram={SLURM}/unkillable\nUnkillableStepTimeout=10\n")
    command = shlex.join(wedging_itself(stage.wedge(0)[1]))
    job = node.submit("alice", ["srun", "sh", "-c", f"echo $$ >draft; mv draft stuck.pid; exec {command}"])
    stuck = node.pid("stuck")
    eventually(lambda: is_wedged(stuck))

    node.do(["scancel", "--signal", "KILL", "--full", job])
    line = rf"take +{stuck} .*in Slurm job {job}; in the kernel: state D"
    try:
        eventually(lambda: re.search(line, LOG.read_text()), 180)
    finally:
        stage.clear()  # Ends the file system, without which the node cannot be cleared.
