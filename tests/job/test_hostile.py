"""Broken and poor nodes: wedged processes, hung mounts, missing kernel features, tight limits."""

import errno
import json
import os
import subprocess
import time

import common
import for_hostile as programs
import pytest
from reaper import Process, Reaper, descendants, find, reap
from stage import (
    AS_NOBODY,
    REAPER,
    ROOT,
    alive,
    living,
    needs_fuse,
    needs_root,
    next_pid_is,
    pids,
    reasons,
    until,
)

PIDFD_SEND_SIGNAL, PIDFD_OPEN, CLOSE_RANGE = 424, 434, 436


@pytest.fixture
def scratch(foreign_storage):
    """A file where leases prove nothing, so that the processes have to be asked who maps it."""
    (foreign_storage / "scratch").touch()
    return foreign_storage / "scratch"


@needs_fuse
@pytest.mark.parametrize("count", [1, 50])
def test_wedged_bystanders_hold_up_nothing_and_are_reported(stage, count):
    wedged, _ = stage.wedge(count)
    victims = [stage.start(["sh", "-c", "sleep 100; :", f"{stage.token}{at}"]) for at in range(2)]
    (stage.folder / "scratch").touch()
    assert set(wedged) < pids(json.loads(stage.reaper("tree", "--json").stdout)["processes"])
    assert stage.reaper("stop", "--pid", victims[0].pid).returncode == 0
    result = stage.sweep(stage.token, "--path", stage.folder / "scratch")
    assert (result["reaped"], len(result["removed"])) == (2, 1)
    assert (
        pids(result["spared"]) == set(wedged)
        and "cannot read the command line" in stage.reaper("sweep").stderr
    )


@needs_fuse
def test_repeated_calls_pile_up_no_threads_or_descriptors(stage):
    wedged, _ = stage.wedge(5, stage.token)
    result = stage.run(programs.find_repeatedly, *wedged)
    assert result.returncode == 0 and "cannot read the command line" in result.stderr, result.stderr[-500:]


@needs_fuse
def test_a_wedged_target_is_abandoned_with_its_state_and_blocks_deletion(stage, scratch):
    (pid,), _ = stage.wedge(1, stage.token)
    other = stage.start(["sh", "-c", "read line", stage.token], stdin=subprocess.PIPE)
    result = stage.sweep(stage.token, "--grace", "0.1", "--kill-wait", "0.1", "--path", f"{scratch}*", code=2)
    assert "state D" in reasons(result["abandoned"])[pid] and result["procs"] == 1 and not alive(other.pid)
    assert "cannot be read" in result["kept"][0]["reason"]
    assert "state D" in reap(pid, grace=0, kill_wait=0.1).abandoned[0].reason
    stopped = stage.reaper("stop", "--pid", pid, "--grace", "0.1")
    assert stopped.returncode == 2 and "state D" in stopped.stderr


@needs_fuse
def test_a_hung_mount_under_or_above_a_swept_path_hangs_nothing(stage):
    _, mount = stage.wedge(1, "wedged", "--hang")
    (stage.folder / "scratch").touch()
    result = stage.sweep(
        "--path", mount / "x*", "--path", stage.folder / "scratch", "--kill-wait", "0", code=2
    )
    assert (
        result["removed"] == [str(stage.folder / "scratch")] and result["errors"][0]["name"] == f"{mount}/x*"
    )
    (stage.folder / "link").symlink_to(mount)
    assert stage.sweep("--path", stage.folder / "link" / "x*", "--kill-wait", "0", code=2)["errors"]
    result = stage.sweep("--path", stage.folder, "--kill-wait", "0")
    assert "holds a mount point" in result["kept"][0]["reason"]


@needs_fuse
def test_remove_after_does_not_hang_on_a_hung_mount(stage):
    _, mount = stage.wedge(1, "wedged", "--hang")
    stage.start(programs.remove_after_on_a_hung_mount, mount / "1" / "scratch")
    assert alive(stage.pid("returned"))


def test_draining_without_a_thread_does_not_hold_up_the_ladder(stage):
    """The refusal of a thread is faked: a process limit would keep the guardian from starting Python."""
    stage.check(programs.drain_without_a_thread)


def refusing(syscall, code):
    return lambda stage: stage.program(common.refusing, syscall, code)


def mounted(script):
    return lambda stage: ["unshare", "-m", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def hidepid(level):
    return lambda stage: [*mounted(f"mount -t proc -o hidepid={level} proc /proc")(stage), *AS_NOBODY]


POOR_NODES = {
    **{
        f"pidfd_open gives {errno.errorcode[code]}": refusing(PIDFD_OPEN, code)
        for code in (errno.ENOSYS, errno.EPERM, errno.EINVAL, errno.EMFILE)
    },
    "no pidfd_send_signal or close_range": lambda stage: [
        *refusing(PIDFD_SEND_SIGNAL, errno.EPERM)(stage),
        *refusing(CLOSE_RANGE, errno.ENOSYS)(stage),
    ],
    "no children files": lambda stage: [],
    "24 descriptors": lambda stage: ["prlimit", "--nofile=24"],
    "SIGCHLD ignored": lambda stage: stage.program(common.ignoring_sigchld),
    "PID 1": lambda stage: ["unshare", "--pid", "--fork", "--mount-proc"],
    "an ordinary user": pytest.param(lambda stage: AS_NOBODY, marks=needs_root),
    "hidepid=1": pytest.param(hidepid(1), marks=needs_root),
    "hidepid=2": pytest.param(hidepid(2), marks=needs_root),
}


@pytest.mark.parametrize("node", POOR_NODES.values(), ids=POOR_NODES)
def test_a_poor_node_gives_the_same_result(stage, node, request):
    """A kernel without `children` files is faked, by hiding the one file that reaper probes for."""
    path = f"{stage.env['PYTHONPATH']}:{ROOT / 'tests'}"
    stage.check(programs.use_everything, request.node.name, under=node(stage), env={"PYTHONPATH": path})


@needs_root
def test_with_no_thread_to_be_had_reap_works_and_a_scan_says_why_not(stage):
    stage.check(programs.work_without_threads, under=AS_NOBODY)


@pytest.mark.parametrize(
    ("manner", "grace"),
    [("polite", 4), ("with a handler", 4), ("with a handler", 0.01), ("from a thread", 4), ("deaf", 0)],
)
def test_a_fork_that_is_under_way_when_the_stop_begins_loses_no_child(stage, manner, grace):
    stage.start(programs.fork_slowly, manner)
    root = Process(stage.pid("root"))
    stage.tell("go"), time.sleep(0.003)
    assert reap(root, grace=grace).ok
    assert stage.newcomers() == []


@pytest.mark.parametrize("where", ["kernel", "its own code"])
@pytest.mark.parametrize("grace", [0, 1000])
def test_a_busy_catcher_is_signalled_and_not_left_paused(stage, where, grace):
    shell = stage.start(["sh", "-c", '"$@"; :', "sh", *stage.program(programs.save_while_busy, where)])
    stage.pid("busy"), reap(shell, grace=grace, force=False)
    until(lambda: stage.events("busy") == ["TERM", "saved"])


@needs_root
def test_a_fork_bomb_at_its_process_limit_is_ended(stage):
    stage.start([*AS_NOBODY, "prlimit", "--nproc=150", *stage.program(programs.fork_bomb)])
    until(lambda: len(descendants(stage.pid("a"))) > 100)
    assert reap(stage.pid("a"), grace=0.05).ok and stage.newcomers() == []


@needs_root
@pytest.mark.parametrize("hidden", [False, True])
def test_a_child_of_another_user_is_abandoned_at_once(stage, hidden):
    stage.start(programs.leave_child_and_exec, *AS_NOBODY, *stage.program(common.idler, "parent"))
    parent, roots = stage.pids("parent roots")
    under = hidepid(2)(stage) if hidden else AS_NOBODY
    result = stage.reaper("stop", "--pid", parent, "--force", "--json", under=under)
    assert result.returncode == 2 and living([parent, roots]) == [roots], result.stderr
    assert "no permission" in reasons(json.loads(result.stdout)["abandoned"])[roots]


def test_a_proc_of_another_namespace_is_a_clear_error(stage):
    victim = stage.start(["sh", "-c", "sleep 100; :", stage.token])
    for words in (["sweep", stage.token], ["stop", "--pid", victim.pid], ["tree"], ["run", "true"]):
        result = stage.reaper(*words, under=["unshare", "--pid", "--fork"])
        assert result.returncode in (3, 125) and "/proc is not that of this PID namespace" in result.stderr
    assert alive(victim.pid)


@pytest.mark.parametrize("pause", [0, 0.02])
def test_a_stranger_on_a_recycled_pid_lives(stage, pause):
    """With no pause the two may well start within one clock tick."""
    for _ in range(20):
        with Reaper(guard=False) as reaper:
            first = subprocess.Popen(["sleep", "100"], start_new_session=True)
            stale = reaper.track(Process(first.pid))
            first.kill(), first.wait(), time.sleep(pause), next_pid_is(first.pid)
            stranger = stage.start(["sleep", "100"], start_new_session=True)
            assert stranger.pid == stale.pid and not stale.is_alive() and descendants(stale) == []
            assert not reap([stale, first]).graceful and stale != Process(stranger.pid)
        assert alive(stranger.pid)


def test_a_stranger_in_a_recycled_session_lives(stage):
    """The leader goes at once and a member takes its time, so the session's number is free meanwhile."""
    stage.start(programs.root_with_a_slow_member, stage.token, start_new_session=True)
    root, slow = stage.pids("root slow")
    ladder = stage.start([*REAPER, "stop", "--pid", str(root), "--all-at-once"])
    stage._children[0].wait(), until(lambda: stage.events("slow")), next_pid_is(root)
    assert stage.start(common.leave_child, "stranger", stage.token, start_new_session=True).pid == root
    stranger = stage.pid("stranger")
    stage._children[-1].wait()
    assert ladder.poll() is None and pids(find(stage.token)) == {slow, stranger}
    os.kill(slow, 9)
    assert ladder.wait() == 0 and alive(stranger) and pids(find(stage.token)) == {stranger}


def test_no_signal_misses_the_wakeup_descriptor_during_a_scan(stage, crowd):
    """asyncio's handlers rely on it."""
    stage.check(programs.scan_under_a_hail_of_signals, crowd("flat", 200))
