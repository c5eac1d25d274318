"""The guardian, and the sweep that finishes its work when it dies too."""

import errno
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import common
import for_guardian as programs
import psutil
import pytest
from reaper import Reaper
from stage import alive, living, pids, until

PIDFD_OPEN = 434
IDLE_JOB = (common.idler, "job")
COUNTING_JOB = (common.counter, "job")


def start_owner(
    stage, job=(programs.saver_with_deaf_daemon,), owner=programs.idle_owner, under=(), **settings
):
    """`job` is a program and its arguments."""
    command = stage.program(owner, {"grace": 1, **settings}, *stage.program(*job))
    return stage.start([*under, *command], start_new_session=True)


def guardians():
    return [
        each
        for each in psutil.process_iter(["name"])
        if each.info["name"] == "reaper-guardian" and alive(each.pid)
    ]


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("adopter", ["init", "subreaper", "no pidfds"])
def test_the_job_and_its_paths_go_when_the_owner_is_killed(stage, kill, adopter):
    wrappers = {
        "subreaper": stage.program(programs.adopt),
        "no pidfds": stage.program(common.refusing, PIDFD_OPEN, errno.ENOSYS),
    }
    start_owner(stage, under=wrappers.get(adopter, ()))
    owner, *job = stage.pids("owner job daemon")
    kill(owner, signal.SIGKILL)
    until(lambda: not guardians())
    assert not living(job) and stage.events("job") == ["TERM", "saved"]
    assert not (stage.folder / "scratch").exists() and not list(
        Path(f"/tmp/.reaper-{os.geteuid()}").iterdir()
    )


def test_a_job_that_never_stops_printing_can_still_save(stage):
    start_owner(stage, [programs.print_for_ever], programs.late_owner, grace=20)
    os.kill(stage.pid("owner"), signal.SIGKILL)
    until(lambda: not guardians())
    assert stage.events("job") == ["TERM", "saved"]


def test_an_inherited_pipe_whose_reader_has_died_is_drained(stage):
    stage.start(programs.spawn_into_a_bare_pipe, *stage.program(common.saver, "job"))
    os.kill(stage.pids("owner job")[0], signal.SIGKILL)
    until(lambda: not guardians())
    assert stage.events("job") == ["TERM", "saved"]


def test_untracked_released_and_forked_children_live(stage):
    start_owner(stage, IDLE_JOB, programs.many_sided_owner)
    owner, job, *others = stage.pids("owner job released mpi fork")
    os.kill(owner, signal.SIGKILL)
    until(lambda: not guardians())
    assert living([job, *others]) == others


def test_children_and_pool_workers_are_guarded(stage):
    stage.start(programs.own_a_pool_and_children, stderr=subprocess.DEVNULL)
    owner, *job = stage.pids("owner worker child")
    os.kill(owner, signal.SIGKILL)
    until(lambda: not guardians())
    assert not living(job)


def test_one_small_quiet_stranger_for_all_reapers_until_the_last_closes(stage):
    with open("/dev/zero") as device, Reaper() as first, Reaper() as second:
        os.set_inheritable(device.fileno(), True)
        assert not guardians()
        first.spawn(["sleep", "100"]), second.spawn(["sleep", "100"])
        (guardian,) = guardians()
        assert guardian.ppid() != os.getpid() and os.getsid(guardian.pid) == guardian.pid
        assert "python" not in " ".join(guardian.cmdline()) and guardian.memory_info().rss < 12 << 20
        held = {os.readlink(link) for link in Path(f"/proc/{guardian.pid}/fd").iterdir()}
        assert not held & {"/dev/zero", os.readlink("/proc/self/fd/1")} and guardian.cwd() == "/"
        until(lambda: guardian.status() == "sleeping")
        switches = guardian.num_ctx_switches()
        time.sleep(0.5)
        assert guardian.num_ctx_switches() == switches
        first.shutdown()
        assert guardians() == [guardian]
    assert not guardians()


def test_a_guardian_that_dies_is_replaced(stage):
    start_owner(stage)
    owner, *job = stage.pids("owner job daemon")
    (first,) = guardians()
    first.kill()
    (record,) = Path(f"/tmp/.reaper-{os.geteuid()}").glob("reaper-*")
    until(lambda: record.read_text().count("guardian") == 2)
    assert living([owner, *job]) == [owner, *job]
    os.kill(owner, signal.SIGKILL)
    until(lambda: not living(job))


def test_idle_timeout_ends_the_job_of_a_frozen_owner_and_touch_defers_it(stage):
    start_owner(stage, owner=programs.touching_owner, idle_timeout=0.6, grace=0.5)
    owner, *job = stage.pids("owner job daemon")
    time.sleep(1.2)
    assert living(job) == job
    os.kill(owner, signal.SIGSTOP)
    until(lambda: not (stage.folder / "scratch").exists())
    assert living([owner, *job]) == [owner]


def kill_owner_and_guardian(stage):
    owner = stage.pid("owner")
    os.kill(owner, signal.SIGSTOP)
    for guardian in guardians():
        guardian.kill()
    os.kill(owner, signal.SIGKILL)
    until(lambda: not alive(owner) and not guardians())


def test_the_next_sweep_finishes_the_work_of_a_guardian_that_died_too(stage):
    start_owner(stage, owner=programs.releasing_owner)
    *job, released, _ = stage.pids("job daemon released owner")
    assert stage.sweep()["selected"] == []
    kill_owner_and_guardian(stage)
    result = stage.sweep("--grace", "0.1")
    assert pids(result["selected"]) == set(job) and result["removed"] == [str(stage.folder / "scratch")]
    assert living([*job, released]) == [released] and not list(Path(f"/tmp/.reaper-{os.geteuid()}").iterdir())


def test_a_sweep_leaves_what_its_reaper_would_not_have_killed(stage):
    start_owner(stage, force=False)
    job = stage.pids("job daemon")
    kill_owner_and_guardian(stage)
    assert stage.sweep()["selected"] == [] and living(job) == job and (stage.folder / "scratch").exists()


@pytest.mark.parametrize("flaw", [None, "another namespace", "open folder", "newer format"])
def test_records_in_format_1_are_read_unless_they_cannot_be_trusted(stage, flaw):
    """The text below is what released versions wrote. It must go on being read."""
    mark = 5061036772981663907
    stage.start(programs.leave_a_marked_daemon, mark)
    daemon, folder = stage.pid("daemon"), Path(f"/tmp/.reaper-{os.geteuid()}")
    namespace = "pid:[1]" if flaw == "another namespace" else os.readlink("/proc/self/ns/pid")
    place = json.dumps([Path("/proc/sys/kernel/random/boot_id").read_text().strip(), namespace])
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777 if flaw == "open folder" else 0o700)
    (folder / "reaper-fc319fdfac417a9d").write_text(
        f'{{"version": {2 if flaw == "newer format" else 1}, "owner": [5, 1], "place": {place}, "policy": '
        '{"grace": 30.0, "kill_wait": 30.0, "cancel_wait": 5.0, "signal": 15, "force": true, '
        '"leader_first": false}}\n{"guardian": [7, 1]}\n{"protected": [[8, 1]]}\n'
        '{"patterns": ["ssh-agent"]}\n{"paths": ["/tmp/no-such-scratch"]}\n{"paths": ["/torn'
    )
    (folder / f"mark-{mark}").write_text(
        '{"version": 1, "owner": [5, 1], "reaper": "fc319fdfac417a9d", "enclosing": null}\n{"root": [9, 1]}\n'
    )
    assert pids(stage.sweep()["selected"]) == (set() if flaw else {daemon})


def test_a_pipe_that_was_handed_on_loses_nothing(stage):
    start_owner(stage, [programs.print_2000_lines_on_term], programs.logging_owner)
    os.kill(stage.pids("owner job")[0], signal.SIGKILL)
    until(lambda: not stage.newcomers())
    assert len((stage.folder / "log").read_text().split()) == 2000


def test_the_ladder_runs_once_although_the_owner_ignored_sigchld(stage):
    under = stage.program(common.ignoring_sigchld)
    start_owner(stage, COUNTING_JOB, under=under, force=False, grace=0.1)
    os.kill(stage.pids("owner job")[0], signal.SIGKILL)
    until(lambda: not guardians())
    assert stage.events("job") == ["TERM"]


def test_an_older_child_of_the_forkserver_lives(stage):
    stage.start(programs.own_children_of_an_older_forkserver)
    owner, *children = stage.pids("owner older newer")
    os.kill(owner, signal.SIGKILL)
    until(lambda: not guardians())
    assert living(children) == children[:1]


def test_an_owner_that_wakes_up_keeps_its_paths(stage):
    start_owner(stage, COUNTING_JOB, programs.waking_owner, idle_timeout=1, grace=1)
    until(lambda: stage.events("job"))
    stage.tell("go")
    until(lambda: not alive(stage.pid("job")) and not guardians()[0].children())
    assert (stage.folder / "scratch").exists()


def test_an_owner_that_adopts_its_guardian_collects_it(stage):
    stage.check(programs.adopt_the_guardian)


def test_a_sweep_follows_no_symlink_in_a_recorded_path(stage):
    (stage.folder / "real" / "inner").mkdir(parents=True)
    start_owner(stage, IDLE_JOB, programs.inner_path_owner)
    kill_owner_and_guardian(stage)
    (stage.folder / "scratch").rmdir()
    (stage.folder / "scratch").symlink_to("real")
    assert stage.sweep()["removed"] == []
    assert (stage.folder / "scratch").is_symlink() and (stage.folder / "real" / "inner").exists()


def test_an_output_pipe_on_any_descriptor_is_drained(stage):
    start_owner(stage, [programs.flood_another_descriptor_on_term], grace=1000)
    os.kill(stage.pids("owner job")[0], signal.SIGKILL)
    until(lambda: not stage.newcomers())
