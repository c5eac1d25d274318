"""A likely sign is no proof: what a sweep must not take for a leftover, beside what it must."""

import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import common
import for_paths
import for_proof as programs
import psutil
import pytest
from reaper._base import slurm
from stage import AS_NOBODY, NOBODY, alive, living, needs_root, pids, reasons, until
from sweeps import of_step

IN_A_CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc"]


def orphan(stage, name, env, under=()):
    stage.start([*under, *stage.program(common.leave_daemon, name)], env=env).wait()
    return stage.pid(name)


def kill(*victims):
    for pid in victims:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not living(victims))


@pytest.mark.parametrize("words", [[], ["--job", "7"]])
def test_a_job_id_counts_only_from_a_step_on_this_node(stage, squeue, words):
    squeue("true")
    tmux = stage.start(common.named, "tmux", env={"COMM": "tmux: server"})
    stage.pid("tmux")
    escapee = orphan(stage, "escapee", of_step(7))
    heirs = [
        orphan(stage, "salloc", {"SLURM_JOB_ID": "7"}),
        orphan(stage, "elsewhere", of_step(7, SLURMD_NODENAME="another-node")),
        orphan(stage, "window", of_step(7, TMUX=f"/tmp/socket,{tmux.pid},0")),
        orphan(stage, "late", of_step(7, SLURM_JOB_END_TIME="1000")),
    ]
    result = stage.sweep(*words)
    assert pids(result["selected"]) == {escapee} and living([escapee, *heirs]) == heirs
    assert all("only inherited" in reasons(result["spared"])[pid] for pid in heirs)


@pytest.mark.parametrize("teller", ["squeue", "sacct"])
def test_what_started_after_its_job_had_ended_is_later_work(stage, squeue, teller):
    pid = orphan(stage, "a", of_step(7, STY="4194000.gone"))
    for end, expected in ((int(time.time()) - 60, set()), (int(time.time()), {pid})):
        squeue(f"echo '7|COMPLETED|5|{end}'" if teller == "squeue" else "true", sacct=f"echo {end}")
        result = stage.sweep("-n")
        assert pids(result["selected"]) == expected and result["unjudged"] == []


def test_a_forgotten_jobs_id_from_a_multiplexer_is_in_doubt(stage, squeue):
    squeue("echo 'Invalid job id specified' >&2; exit 1")
    pid = orphan(stage, "a", of_step(7, TMUX="/tmp/gone,4194000,0"))
    assert "unjudged=1" in stage.reaper("sweep").stdout and alive(pid)
    assert pids(stage.sweep("--check", code=2)["unjudged"]) == {pid}


def test_squeue_is_asked_once_about_each_job_and_never_about_two(stage, squeue):
    squeue("true")
    orphans = [orphan(stage, f"a{at}", of_step(job)) for at, job in enumerate((7, 7, 8, 8))]
    assert pids(stage.sweep()["selected"]) == set(orphans)
    assert sorted(question.split(" -j ")[1] for question in stage.events("squeue")) == ["7", "8"]


@needs_root
def test_under_private_data_another_users_job_does_not_look_ended(stage, squeue):
    squeue("true", private_data="jobs,usage")
    pid = orphan(stage, "a", of_step(7))
    able = [word.replace("+dac_read_search", "+dac_read_search,+sys_ptrace") for word in AS_NOBODY]
    result = stage.sweep("-n", "--all-users", under=able)
    assert result["selected"] == [] and "no other user's jobs" in reasons(result["unjudged"])[pid]


@needs_root
def test_job_is_not_clean_while_another_user_has_a_part_in_it(stage, squeue):
    squeue("echo '7|RUNNING|5|N/A'")
    heir = orphan(stage, "heir", {"SLURM_JOB_ID": "7"}, AS_NOBODY)
    assert stage.sweep("--job", 7)["errors"] == []
    task = orphan(stage, "task", of_step(7), AS_NOBODY)
    assert f"--user {NOBODY} takes them" in stage.sweep("--job", 7, code=2)["errors"][0]["reason"]
    assert stage.sweep("--job", 7, "--user", NOBODY)["reaped"] == 1 and living([heir, task]) == [heir]


def test_in_a_job_a_preset_spares_what_another_live_job_may_have_started_over_ssh(stage, squeue):
    stage.start(programs.leave_a_server, "rank")
    rank = stage.pid("rank")

    def selected(start, *words):
        squeue(f"echo '8|RUNNING|5|N/A'; echo '9|RUNNING|{start}|N/A'")
        return pids(stage.sweep("-n", "--preset", "vllm", *words, env=of_step(8))["selected"])

    assert selected(5) == set()
    assert selected(5, "--exclusive") == selected(int(time.time()) + 60) == {rank}


def test_so_it_does_where_the_job_has_no_squeue_as_in_a_container(stage):
    stage.start(programs.leave_a_server, "rank")
    rank = stage.pid("rank")
    result = stage.run(programs.sweep_without_slurms_commands, "-n", "--preset", "vllm", env=of_step(8))
    assert "procs=0" in result.stdout and f"spared {rank} " in result.stderr
    assert "there is no squeue" in result.stderr


def test_a_folder_of_the_path_that_hangs_is_passed_over(monkeypatch):
    released = threading.Event()
    monkeypatch.setenv("PATH", "/hung:/sound")
    monkeypatch.setattr(slurm, "ANSWER_TIME", 1)
    monkeypatch.setattr(os, "access", lambda path, _: not path.startswith("/hung") or released.wait())
    try:
        assert slurm.find_commands() == "/sound"
    finally:
        released.set()


def test_a_worker_under_a_live_wrapper_is_no_leftover(stage):
    wrappers = [shutil.copy(shutil.which("timeout"), stage.folder / name) for name in ("launcher", "wrapper")]
    worker = stage.program(common.titled, "worker", "VLLM::Worker_TP0")
    stage.start([wrappers[0], "100", wrappers[1], "100", *worker])
    pid = stage.pid("worker")
    result = stage.sweep("-n")
    assert result["selected"] == [] and pids(result["spared"]) == {pid}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_data_workers_go_once_their_trainer_has_died(stage, method):
    stage.start(programs.trainer_with_a_started_worker, method, "data")
    trainer, worker = stage.pids("trainer worker")
    assert stage.sweep("-n")["selected"] == []
    kill(trainer)
    assert reasons(stage.sweep("-n")["selected"]) == {worker: "a worker whose launcher has died"}


def test_a_trainer_that_outlives_its_forkserver_keeps_its_data_workers(stage):
    stage.start(programs.start_a_trainer_from_a_forkserver)
    trainer, _ = stage.pids("trainer worker")
    kill(psutil.Process(trainer).ppid())
    assert stage.sweep("-n")["selected"] == []


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_orphans_of_multiprocessing_are_named_with_the_flag_that_takes_them(stage, method):
    stage.start(programs.trainer_with_a_started_worker, method, "plain")
    trainer, worker = stage.pids("trainer worker")
    assert stage.sweep("-n", "--preset", "multiprocessing")["selected"] == []
    kill(trainer)
    said = stage.reaper("sweep").stderr
    assert f"{worker} (" in said and "--preset multiprocessing takes it" in said and alive(worker)
    assert stage.sweep("-n", "--preset", "all")["selected"] == []
    assert worker in pids(stage.sweep("-n", "--preset", "multiprocessing")["selected"])


def test_a_file_that_is_held_out_of_sight_is_kept(stage):
    (path := stage.folder / "segment").write_text("x")
    stage.start(for_paths.hold_mapped, path)
    holder = stage.pid("a")
    assert "in use" in reasons(stage.sweep("--path", path, under=IN_A_CONTAINER)["kept"])[str(path)]
    kill(holder)
    assert stage.sweep("--path", path, under=IN_A_CONTAINER)["removed"] == [str(path)]


def test_a_broken_lease_signals_no_caller(stage):
    (folder := stage.folder / "files").mkdir()
    for number in range(20):
        (folder / f"file{number}").touch()
    stage.start(programs.open_again_and_again, folder)
    stage.pid("opener")
    stage.check(programs.survey_with_handlers, folder)


def kill_owner_and_guardian(stage):
    owner, job = stage.pids("owner job")
    others = [pid for pid in stage.newcomers() if pid not in (owner, job)]
    kill(*others, owner)
    return job


def test_a_damaged_record_is_reported_and_stops_nothing(stage):
    stage.start(programs.own_a_job)
    job = kill_owner_and_guardian(stage)
    Path(f"/tmp/.reaper-{os.geteuid()}/reaper-damaged").write_text('{"version": 1, "pl\n')
    result = stage.sweep("--grace", "0")
    assert pids(result["selected"]) == {job} and not alive(job)
    assert [entry["name"] for entry in result["unjudged"]] == [
        f"record reaper-damaged of user {os.geteuid()}"
    ]


def test_the_job_of_a_dead_reaper_that_would_not_force_is_named_and_spared(stage):
    stage.start(programs.own_a_job, "no")
    job = kill_owner_and_guardian(stage)
    assert "force=False" in reasons(stage.sweep()["spared"])[job] and alive(job)


@pytest.mark.parametrize("shifted", ["owner", "sweep"])
def test_a_live_reaper_does_not_look_dead_from_another_time_namespace(stage, shifted):
    shift = ["unshare", "--time", "--boottime", "1000", "--fork"]
    if subprocess.run([*shift, "true"], capture_output=True).returncode:
        pytest.skip("needs time namespaces")
    stage.start([*(shift if shifted == "owner" else []), *stage.program(programs.own_a_job)])
    _, job = stage.pids("owner job")
    records = sorted(Path("/tmp").glob(".reaper-*/*"))
    assert stage.sweep(under=shift if shifted == "sweep" else [])["selected"] == [] and alive(job)
    assert sorted(Path("/tmp").glob(".reaper-*/*")) == records != []


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("4242", "--job 4242"),
        ("all", "--preset all"),
        ("ab", "more of the program's name"),
        ("-- bystander -n", "put it before"),
        ("bystander -- -9", "--grace 0"),
        ("bystander dry-run", "write --dry-run"),
        ("bystander \N{EN DASH}n", "plain hyphens"),
    ],
)
def test_a_slip_is_refused_with_what_was_probably_meant(stage, words, meant):
    result = stage.reaper("sweep", "-n", *words.split())
    assert (result.returncode, result.stdout) == (3, "") and meant in result.stderr


def test_a_failure_after_a_kill_is_not_called_bad_input(stage):
    stage.start(common.idler, "a", stage.token)
    pid = stage.pid("a")
    result = stage.run(programs.sweep_whose_last_step_fails, stage.token)
    assert result.returncode == 2 and "reaped=1 removed=0 errors=1" in result.stdout and not alive(pid)
    assert "cut short: the table has gone" in result.stderr
