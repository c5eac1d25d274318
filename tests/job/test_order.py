"""Who gets the graceful signal and when, and what the report then says."""

import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import common
import for_order as programs
import psutil
import pytest
import save_jobs
from kit import command_for
from reaper import Reaper, reap
from stage import REAPER, alive, living, pids, until

LONG = 1000  # A grace that would fail the test by its timeout, were it waited out.


def line(function, *arguments):
    return shlex.join(command_for(function, *arguments))


RANK, WORKERS = line(save_jobs.rank, 0.5), line(save_jobs.rank_with_workers)
NEXT = "echo next >>ranks.events"
SHAPES = {
    "a trainer with data workers": f"exec {WORKERS}",
    "a trainer with a helper": f"exec {line(save_jobs.rank_with_helper)}",
    "a trainer with a daemon": f"exec {line(programs.rank_with_a_daemon)}",
    "a trainer that waits for an upload": f"exec {line(programs.rank_waiting_for_an_upload)}",
    "two ranks, of which the first forwards": f"exec {line(save_jobs.first_of_two_ranks)}",
    "two ranks that their spawner's death interrupts": f"exec {line(save_jobs.spawner)}",
    "two ranks in the background": f"{RANK} & {RANK} & wait; {NEXT}",
    "a next command": f"{RANK}; {NEXT}",
    "a command substitution": f"said=$({RANK}); sleep 5; {NEXT}",
    "a command substitution with tee": f"said=$({RANK} | tee log); sleep 5; {NEXT}",
    "tee": f"{RANK} 2>&1 | tee log",
    "a loop with a trap": f"trap exit TERM; while :; do {RANK}; {NEXT}; done",
    "a trap that forwards and waits": f"trap 'sleep 0.05; kill $!; wait; exit' TERM; {RANK} & wait; {NEXT}",
    "a trap that forwards and exits": f"trap 'sleep 0.05; kill $!' TERM; {RANK} & wait",
    "a trap that signals its group": f"trap 'trap - TERM; kill 0' TERM; {RANK} & wait",
    "a trap that does not forward": f"trap 'echo bye' TERM; {RANK}; :",
    "a trap on exit": f"trap 'kill $(jobs -p)' EXIT; {RANK} & wait; {NEXT}",
    "a server beside the trainer, under a trap": (
        f"trap : TERM; {line(common.idler, 'server')} & {line(programs.rank_that_needs, 'server')}; :"
    ),
    "a forwarder": f"exec {line(save_jobs.forwarder)} {RANK}",
    "a launcher that kills early": f"exec {line(save_jobs.impatient_launcher)} {RANK}",
    "a driver that does not forward": f"exec {line(save_jobs.driver)} {RANK}",
    "a driver of scripts": f"exec {line(save_jobs.driver)} sh -c '{RANK}; {NEXT}'",
    "a wrapper that reads the output": f"exec {line(save_jobs.output_reader)} {RANK}",
    "timeout with a kill timer": f"exec timeout -k 0.1 60 {RANK}",
    "a script under timeout": f"exec timeout -k 0.1 60 sh -c '{RANK}; {NEXT}'",
    "a script under run": f"exec {shlex.join(REAPER)} run --grace 0 -- sh -c '{RANK}; sleep 5; {NEXT}'",
    "xargs with more to do": f"seq 2 | xargs -I% {RANK}",
}


def settle(stage, ranks=1):
    """Waits until the ranks are ready, and everything above them has come to rest."""
    until(lambda: stage.events("ranks").count("ready") == ranks)
    for pid in stage.newcomers():
        until(lambda: not alive(pid) or psutil.Process(pid).status() == "sleeping")  # noqa: B023


def stop_script(stage, script, ranks=1, **settings):
    reaper = Reaper(**{"grace": 20, "guard": False} | settings)
    root = reaper.spawn(["bash", "-c", script], cwd=stage.folder, stdin=subprocess.DEVNULL)
    settle(stage, ranks)
    report = reaper.shutdown()
    assert report.ok and stage.newcomers() == []
    return report, root.wait()


@pytest.mark.parametrize("shape", SHAPES)
def test_every_rank_saves_and_no_next_command_begins(stage, shape):
    ranks = 2 if shape.startswith("two ranks") else 1
    report, _ = stop_script(stage, SHAPES[shape], ranks)
    assert stage.events("ranks") == ["ready"] * ranks + ["saved"] * ranks
    assert "killed" not in [entry.reason for entry in report.forced]


@pytest.mark.parametrize(
    "command", ["exec make", "exec make -j2", "trap '' INT; exec make -j2", "exec timeout 60 make"]
)
def test_make_keeps_a_checkpoint_that_is_its_target_and_starts_no_next_one(stage, command):
    rules = [
        f"first.events:\n\t{line(programs.rank_that_writes, 'first')}",
        f"second:\n\t{line(save_jobs.rank, 1)}",
    ]
    (stage.folder / "Makefile").write_text(
        "\n".join(["all: first.events second third", *rules, f"third:\n\t{NEXT}\n"])
    )
    ranks = 2 if "-j2" in command else 1
    stop_script(stage, command, ranks)
    assert stage.events("ranks") == ["ready"] * ranks + ["saved"] * ranks
    assert stage.events("first") == ["weights"]


def test_a_script_is_known_for_a_shell_by_its_executable(stage):
    (stage.folder / "train").write_text(f"#!/bin/bash\ntrap exit TERM\n{RANK}\n{NEXT}\n")
    (stage.folder / "train").chmod(0o755)
    stop_script(stage, "exec ./train")
    assert stage.events("ranks") == ["ready", "saved"]


def test_a_driver_with_no_handler_is_paused_so_that_it_begins_no_next_trial(stage):
    command = command_for(programs.restarter, *command_for(common.counter, "a"))
    driver = psutil.Process(stage.start(command, start_new_session=True).pid)
    trial = stage.pid("a")
    stop = stage.start([*REAPER, "stop", "--pid", str(driver.pid)])
    until(lambda: driver.status() == "stopped" and stage.events("a"))
    os.kill(trial, signal.SIGKILL)
    assert stop.wait() == 0 and stage.pid("a") == trial and stage.events("a") == ["TERM"]


def test_a_trial_that_begins_before_its_driver_is_signalled_is_signalled_too(stage):
    """In a group of its own, the driver cannot be paused."""
    report, _ = stop_script(stage, f"set -m; {line(programs.restarter)} {RANK} & wait", grace=LONG)
    assert stage.events("ranks")[:2] == ["ready", "saved"] and not report.forced


def test_so_is_one_that_is_forked_while_the_signal_is_on_its_way(stage):
    report, _ = stop_script(stage, f"exec {line(programs.slow_forker)} {RANK}", grace=LONG)
    assert stage.events("ranks")[:2] == ["ready", "saved"] and not report.forced


def test_the_foreground_command_of_a_trap_does_not_wait_for_the_shell(stage):
    script = "trap 'echo trapped >>ranks.events' TERM; echo ready >>ranks.events; sleep 1000; :"
    assert stop_script(stage, script, grace=LONG)[1] == 0 and stage.events("ranks") == ["ready", "trapped"]


def test_a_shell_that_is_caught_as_it_forks_begins_no_next_command(stage):
    """A shell blocks its signals around a fork, and so does the child until it is another program."""
    for attempt in range(300):
        shell = stage.start(["sh", "-c", "sleep 100; :"])
        time.sleep(attempt % 30 / 30_000)
        assert reap(shell, grace=0.2).ok and shell.wait() == -signal.SIGTERM


def test_a_data_workers_handler_does_not_hold_up_its_trainer(stage):
    stage.start(programs.trainer_without_a_handler)
    trainer, worker = stage.pids("trainer worker")
    assert pids(reap(trainer, grace=0.3, force=False).abandoned) == {worker}


def test_a_launcher_leaves_by_itself_and_keeps_its_exit_status(stage):
    script = f"exec {line(programs.slow_launcher)} {RANK}"
    assert stop_script(stage, script, grace=LONG, launchers="slow_launcher")[1] == 0


@pytest.mark.parametrize("named", [False, True])
def test_a_launcher_can_be_named(stage, named):
    script = f"exec {line(programs.early_killer)} {RANK}"
    stop_script(stage, script, launchers=["early_killer"] if named else [])
    assert ("saved" in stage.events("ranks")) == named


def test_a_launcher_can_be_named_on_the_command_line(stage):
    root = stage.start(programs.early_killer, *shlex.split(RANK))
    settle(stage)
    assert stage.reaper("stop", "--pid", root.pid, "--launcher", "early_killer").returncode == 0
    assert stage.events("ranks") == ["ready", "saved"]


def test_a_worker_waits_for_its_leader_unless_all_are_signalled_at_once(stage):
    stage.start(programs.counter_above_a_saver)
    leader, worker = stage.pids("leader worker")
    waiting = {entry.pid: entry.reason for entry in reap(leader, grace=0.2, force=False).abandoned}
    assert f"waits for {leader}" in waiting[worker] and stage.events("worker") == []
    assert pids(reap(leader, grace=0.5, force=False, all_at_once=True).abandoned) == {leader}
    assert stage.events("worker") == ["TERM", "saved"]


@pytest.mark.parametrize(
    ("program", "saver"),
    [(programs.counter_above_a_saver, "worker"), (programs.counter_that_starts_a_saver, "late")],
)
def test_nobody_is_killed_unasked(stage, program, saver):
    stage.start(program)
    leader = stage.pid("leader")
    until(lambda: saver == "late" or stage.pid(saver))
    assert pids(reap(leader, grace=2).forced) == {leader} and stage.events(saver) == ["TERM", "saved"]


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_paused_shell_goes_on_when_stop_gives_up_or_is_ended(stage, ending):
    script = f"trap exit TERM; {line(common.counter, 'a')}; :"
    shell = psutil.Process(stage.start(["bash", "-c", script], start_new_session=True).pid)
    stage.pid("a")
    stop = stage.start([*REAPER, "stop", "--pid", str(shell.pid), "--grace", "100" if ending else "1"])
    until(lambda: shell.status() == "stopped")
    if ending:
        stop.send_signal(ending)
    stop.wait()
    assert shell.status() != "stopped" and stage.events("a") == ["TERM"]


def test_what_is_killed_as_it_is_found_is_reported_as_killed(stage):
    stage.start(programs.keep_starting_deaf_children)
    report = reap(stage.pid("parent"), grace=0.05)
    assert report.ok and not report.graceful and pids(report.forced) >= set(map(int, stage.events("all")))


def test_a_kill_by_something_else_is_not_called_graceful(stage):
    stage.start(programs.die_on_term)
    (entry,) = reap(stage.pid("a"), grace=LONG).forced
    assert entry.reason.startswith("killed by something else")


def test_a_failed_save_is_told(stage):
    stage.start(common.saver, "a", 0, 17)
    (entry,) = reap(stage.pid("a"), grace=LONG).graceful
    assert entry.reason == "ended after SIGTERM: it exited with status 17"


@pytest.mark.skipif(
    Path("/proc/sys/kernel/core_pattern").read_text()[0] in "|@/", reason="the core would go to the host"
)
def test_a_core_dump_that_is_cut_short_is_told(stage):
    stage.start(programs.crash_with_much_memory, cwd=stage.folder)
    pid = stage.pid("a")
    stage.tell("go")
    until(lambda: "CoreDumping:\t1" in Path(f"/proc/{pid}/status").read_text())
    (entry,) = reap(pid, grace=0).forced
    assert "the core file is cut short" in entry.reason


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the system call number is x86-64's")
@pytest.mark.parametrize("refused", [None, 448, 434], ids=["helped", "no process_mrelease", "no pidfd_open"])
def test_processes_over_64_mib_are_killed_and_reported_like_small_ones(stage, refused):
    root = stage.start(programs.large_and_small)
    members = stage.pids("small one two")
    under = stage.program(common.refusing, refused, 38) if refused else []
    result = stage.reaper("stop", "--pid", root.pid, "--grace", "0", "--force", under=under)
    assert result.returncode == 0 and "3 by SIGKILL" in result.stdout and not living(members)
