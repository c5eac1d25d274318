"""The ladder, through `reap`: who is in a tree, and how each member is stopped."""

import os
import shlex
import signal
import subprocess
import threading

import common
import for_escapes
import for_ladder as programs
import psutil
import pytest
from reaper import Process, descendants, reap
from stage import alive, living, pids, until

pytestmark = pytest.mark.anywhere
LONG = 1000  # A grace that would fail the test by its timeout, were it waited out.


def test_polite_processes_are_not_killed_and_deaf_ones_are(stage):
    stage.start(programs.launcher_with_deaf_child)
    launcher, deaf = stage.pids("launcher deaf")
    report = reap(launcher, grace=0.2)
    assert (pids(report.graceful), pids(report.forced), report.ok) == ({launcher}, {deaf}, True)
    assert str(report).startswith("ok: 1 graceful, 1 forced in ") and not living([launcher, deaf])


def test_the_exit_status_stays_with_its_owner(stage):
    child = stage.start(common.saver, "a", 0, 7)
    stage.pid("a")
    assert reap(child, grace=LONG).ok and child.wait() == 7


def test_several_targets_and_targets_that_have_gone(stage):
    children = [stage.start(["sleep", "100"]) for _ in range(4)]
    assert pids(reap([children[0].pid, Process(children[1].pid), children[2]]).graceful) == pids(children[:3])
    children[0].wait()
    assert reap(children[0]).ok and reap(children[0].pid).ok and reap([]).ok and alive(children[3].pid)


@pytest.mark.parametrize("leads", ["session", "group"])
def test_orphans_in_a_members_session_or_group_are_members(stage, leads):
    stage.start(programs.leader_with_orphan, leads)
    root, orphan = stage.pids("root orphan")
    assert descendants(root) == [] and pids(reap(root).graceful) == {root, orphan}


def test_a_target_in_the_callers_group_is_signalled_singly(stage):
    target, sibling = stage.start(["sleep", "100"]), stage.start(["sleep", "100"])
    assert pids(reap(target).graceful) == {target.pid} and alive(sibling.pid)


@pytest.mark.parametrize("parent", ["polite", "deaf"])
def test_nothing_escapes_from_a_parent_that_forks_while_it_is_stopped(stage, parent):
    stage.start(for_escapes.fork_600_sleepers, parent)
    assert reap(stage.pid("ready"), grace=0.1).ok
    assert len(stage.events("all")) > 10 and not living(map(int, stage.events("all")))


def test_a_daemon_born_during_the_grace_is_found(stage):
    stage.start(programs.leave_daemon_on_term)
    assert pids(reap(stage.pid("root"), grace=1).forced) == {stage.pid("daemon")}


def test_an_upload_started_after_the_signal_is_waited_for(stage):
    stage.start(programs.upload_on_term)
    assert not reap(stage.pid("root"), grace=LONG).forced and stage.events("upload") == ["done"]


def test_a_stopped_process_runs_its_handler(stage):
    stage.start(common.saver, "a", 0)
    os.kill(stage.pid("a"), signal.SIGSTOP)
    until(lambda: psutil.Process(stage.pid("a")).status() == "stopped")
    assert reap(stage.pid("a"), grace=LONG).ok and stage.events("a") == ["TERM", "saved"]


def test_one_signal_however_often_a_process_is_selected(stage):
    stage.start(programs.leader_with_saving_worker)
    root, worker = stage.pids("root worker")
    other_ladder = threading.Thread(target=reap, args=[worker])
    other_ladder.start()
    reap([root, worker, worker], grace=LONG)
    other_ladder.join()
    assert stage.events("worker") == ["TERM", "saved"]


def test_without_force_survivors_run_on_and_a_later_ladder_signals_afresh(stage):
    stage.start(common.counter, "a")
    for times in (1, 2):
        report = reap(stage.pid("a"), grace=0.05, force=False)
        assert not report.ok and "still running: state" in report.abandoned[0].reason
        until(lambda: stage.events("a") == ["TERM"] * times)  # noqa: B023
    assert alive(stage.pid("a"))


@pytest.mark.parametrize(
    "wrapper", ["exec {}", "{}; true", "{} | cat", "trap true EXIT; bash -c '{}; true'; true"]
)
def test_leader_first_lets_a_trainer_use_its_workers(stage, wrapper):
    shell = stage.start(["bash", "-c", wrapper.format(" ".join(stage.program(programs.trainer)))])
    members = stage.pids("trainer worker")
    assert not reap(shell, grace=LONG, leader_first=True).forced
    assert stage.events("trainer") == ["saved"] and not living(members)


@pytest.mark.parametrize(
    "pipeline",
    [
        "{trainer} 2>&1 | tee {log}",
        "{trainer} | cat | tee {log}",
        "sleep 100 | {trainer} | tee {log}",
        "exec > >(tee {log}); {trainer}",
        "mkfifo {log}.pipe; tee {log} <{log}.pipe & {trainer} >{log}.pipe",
    ],
)
def test_tee_outlives_the_trainer_so_checkpoint_and_log_are_whole(stage, pipeline):
    log, trainer = stage.folder / "log", shlex.join(stage.program(common.saver, "a"))
    shell = stage.start(["bash", "-c", pipeline.format(trainer=trainer, log=log) + "; true"])
    stage.pid("a")
    assert not reap(shell, grace=LONG).forced
    assert stage.events("a") == ["TERM", "saved"] and log.read_text() == "saving\nsaved\n"


def test_processes_that_read_each_other_are_still_signalled(stage):
    stage.start(programs.read_each_other)
    members = stage.pids("a b")
    assert pids(reap(members[0], grace=LONG).graceful) == set(members)


def test_the_shell_that_holds_a_terminal_goes_last(stage):
    stage.start(programs.shell_on_a_terminal, *stage.program(common.saver, "a"))
    assert reap(stage.pids("shell a")[0], grace=LONG).ok and stage.events("a") == ["TERM", "saved"]


def test_a_tracker_outlives_its_killed_client_and_unlinks(stage):
    stage.start(programs.deaf_with_shared_memory, stderr=subprocess.DEVNULL)
    pid = stage.pid("a")
    assert os.path.exists(f"/dev/shm/{stage.token}")
    report = reap(pid, grace=0.1)
    assert pids(report.forced) == {pid} and len(report.graceful) == 1
    assert not os.path.exists(f"/dev/shm/{stage.token}")


@pytest.mark.parametrize("name", ["tmux: server", "sshd", "slurmstepd"])
def test_a_shared_service_is_spared_unless_it_is_the_root(stage, name):
    stage.start(programs.three_generations, "server", "window", env={"COMM": name})
    root, *service = stage.pids("root server window")
    assert pids(reap(root).graceful) == {root} and living(service) == service
    assert pids(reap(service[0]).graceful) == set(service)


@pytest.mark.parametrize("by_pattern", [False, True])
def test_protection_covers_a_subtree(stage, by_pattern):
    stage.start(programs.three_generations, "kept", "below", env={"COMM": stage.token})
    root, *kept = stage.pids("root kept below")
    protect = stage.token if by_pattern else kept[0]
    assert pids(reap([root, kept[1]], protect=protect).graceful) == {root} and living(kept) == kept


def test_ctrl_c_jumps_to_the_forced_step(stage):
    stage.start(common.counter, "a")
    caller = stage.start(common.reap_pid, stage.pid("a"), LONG, stderr=subprocess.PIPE)
    until(lambda: stage.events("a"))
    caller.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in caller.communicate()[1] and not alive(stage.pid("a"))


def test_without_force_ctrl_c_only_ends_the_waiting(stage):
    stage.start(common.counter, "a")
    caller = stage.start(programs.reap_without_force, stage.pid("a"), LONG, stderr=subprocess.PIPE)
    until(lambda: stage.events("a"))
    caller.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in caller.communicate()[1] and alive(stage.pid("a"))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the system call numbers are x86-64's")
def test_impossible_targets_are_refused_before_any_signal(stage):
    stage.check(programs.try_impossible_targets)
    assert alive(stage.pid("innocent"))


@pytest.mark.parametrize(
    "setting", [{"grace": -1}, {"grace": float("nan")}, {"kill_wait": "5"}, {"signal": 0}, {"signal": "NOPE"}]
)
def test_bad_settings_are_refused(stage, setting):
    child = stage.start(["sleep", "100"])
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        reap(child, **setting)
    assert alive(child.pid)


def test_a_second_positional_argument_is_no_target(stage):
    first, second = (stage.start(["sleep", "100"]).pid for _ in range(2))
    with pytest.raises(TypeError):
        reap(first, second)
    assert living([first, second]) == [first, second]


def test_another_signal_can_be_named(stage):
    child = stage.start(["sleep", "100"])
    assert reap(child, signal="sigusr1").graceful[0].reason == "ended after SIGUSR1"
    assert child.wait() == -signal.SIGUSR1


def test_no_descriptor_or_thread_is_left(stage):
    stage.check(programs.look_for_leaks, under=["env", "PYTHONWARNINGS=error"])


def test_steps_are_logged(stage, caplog):
    caplog.set_level("INFO", logger="reaper")
    stage.start(programs.deaf_with_control_characters)
    reap(stage.pid("a"), grace=0, force=False)
    assert "graceful: SIGTERM to 1 process" in caplog.messages
    assert any(r"(evil\x1b[2J\n): still running" in message for message in caplog.messages)


@pytest.mark.parametrize(
    ("words", "master"),
    [("-fNM node", True), ("node -o ControlMaster=yes", True), ("-lMike node train -M 4", False)],
)
def test_only_an_ssh_master_is_a_service(stage, words, master):
    (stage.folder / "ssh.c").write_text("#include <unistd.h>\nint main() { sleep(100); }")
    subprocess.run(["cc", "-o", stage.folder / "ssh", stage.folder / "ssh.c"], check=True)
    shell = stage.start(
        ["sh", "-c", f"{stage.folder}/ssh {words} & echo $! >$STAGE/x; mv $STAGE/x $STAGE/a.pid; wait"]
    )
    until(lambda: psutil.Process(stage.pid("a")).name() == "ssh")
    assert reap(shell).ok and alive(stage.pid("a")) == master


@pytest.mark.parametrize("leader_first", [False, True])
def test_a_launcher_that_forwards_the_signal_adds_no_second_one(stage, leader_first):
    launcher = stage.start(["timeout", "1h", *stage.program(common.saver, "a")])
    stage.pid("a")
    assert reap(launcher, grace=LONG, leader_first=leader_first).ok and stage.events("a") == ["TERM", "saved"]


def test_such_a_launcher_waits_only_for_its_own_children(stage):
    stage.start(programs.launcher_beside_a_sidecar)
    root, sidecar, *_ = stage.pids("root sidecar rank launcher")
    assert pids(reap(root, grace=1, force=False).abandoned) == {root, sidecar}
