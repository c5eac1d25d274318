"""`Reaper`: spawning, containment and the context manager."""

import asyncio
import errno
import os
import resource
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import for_reaper as programs
import pytest
from reaper import Reaper, reap
from stage import NOBODY, alive, living, needs_root, pids, until

pytestmark = pytest.mark.anywhere


def test_a_daemon_with_no_parent_session_environment_or_name_is_stopped(stage):
    with Reaper(grace=0.05) as reaper:
        reaper.spawn(stage.program(common.leave_disguised_daemon, "daemon")).wait()
        daemon = stage.pid("daemon")
    assert pids(reaper.report.forced) == {daemon} and not alive(daemon)


def test_a_process_that_keeps_forking_and_exiting_is_caught(stage):
    with Reaper(grace=0.05) as reaper:
        reaper.spawn(stage.program(programs.hop)).wait()
    hops = (stage.folder / "hops").stat().st_size
    time.sleep(0.2)
    assert reaper.report.ok and (stage.folder / "hops").stat().st_size == hops


def test_spawn_is_popen(stage):
    with Reaper() as reaper:
        pipe = {"stdout": subprocess.PIPE, "text": True}
        child = reaper.spawn("echo $0 $A; pwd; exit 3", shell=True, env={"A": "b"}, cwd="/usr", **pipe)
        assert (child.communicate()[0], child.returncode) == ("/bin/sh b\n/usr\n", 3)
        assert child.args == "echo $0 $A; pwd; exit 3" and type(child) is subprocess.Popen
        assert (
            reaper.spawn(["alias", "-c", "echo $0"], executable=b"sh", **pipe).communicate()[0] == "alias\n"
        )
        assert reaper.spawn(Path("/bin/true")).wait() == 0
        # Signals 29 and up are left out: glibc's posix_spawn, which Popen uses at times, ignores 32 and 33.
        probe = "ls /proc/$$/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -c 18-"
        for options in ({}, {"close_fds": False}, {"pass_fds": [0]}):
            runs = [start(probe, shell=True, **pipe, **options) for start in (reaper.spawn, subprocess.Popen)]
            ours, theirs = (run.communicate()[0] for run in runs)
            assert ours == theirs


def test_spawn_raises_what_popen_raises(stage):
    for name, mode in (("unmarked", 0o644), ("garbage", 0o755)):
        (stage.folder / name).write_bytes(b"\1\2")
        (stage.folder / name).chmod(mode)
    cases = [(["no-such-program"], {}), ([stage.folder / "unmarked"], {}), ([stage.folder / "garbage"], {})]
    cases += [(["true"], {"cwd": "/no/such"}), (["true"], {"env": {"PATH": "/no/such"}})]
    with Reaper() as reaper:
        for command, options in cases:
            errors = []
            for start in (subprocess.Popen, reaper.spawn):
                with pytest.raises(OSError) as caught:
                    start(command, **options)
                errors.append((caught.type, caught.value.errno, os.fspath(caught.value.filename)))
            assert errors[0] == errors[1] and errors[0][1] in (errno.ENOENT, errno.EACCES, errno.ENOEXEC)


@needs_root
def test_spawn_as_another_user():
    with Reaper() as reaper:
        child = reaper.spawn(
            ["sh", "-c", "setsid sleep 100 >&- & echo $!"], user=NOBODY, stdout=subprocess.PIPE
        )
        daemon = int(child.communicate()[0])
    assert pids(reaper.report.graceful) == {daemon}


def test_a_closed_output_pipe_still_breaks():
    with Reaper() as reaper:
        child = reaper.spawn(["yes"], stdout=subprocess.PIPE)
        child.stdout.read(1 << 20)
        child.stdout.close()
        assert child.wait(20) == -signal.SIGPIPE


def test_tracking_a_running_process_marks_its_tree(stage):
    child = stage.start(programs.leave_daemon_when_told)
    stage.pid("root")
    with Reaper() as reaper:
        assert reaper.track(child.pid, name="server") == child.pid
        stage.tell("go")
        child.wait()
        daemon = stage.pid("daemon")
    assert not alive(daemon)


def test_reapers_side_by_side_keep_to_their_own(stage):
    reapers = [Reaper(grace=0) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:  # The threads that spawn end before their children do.
        commands = [stage.program(common.leave_disguised_daemon, number) for number in range(4)]
        list(pool.map(Reaper.spawn, reapers, commands))
    daemons = stage.pids("0 1 2 3")
    for at, reaper in enumerate(reapers):
        assert living(daemons) == daemons[at:]
        assert reaper.shutdown().ok
    assert not living(daemons)


def test_an_outer_reaper_reaches_what_an_inner_one_lost(stage):
    with Reaper(grace=0) as outer:
        outer.spawn(
            stage.program(programs.lose_a_job, *stage.program(common.leave_disguised_daemon, "daemon"))
        ).wait()
    assert not alive(stage.pid("daemon"))


def test_nested_ladders_send_one_signal_and_the_inner_guardian_goes_last(stage):
    with Reaper() as outer:
        outer.spawn(stage.program(programs.own_a_job_and_a_path, *stage.program(common.saver, "a", 0.5)))
        stage.pids("a owner")
    assert stage.events("a") == ["TERM", "saved"] and not (stage.folder / "scratch").exists()
    assert outer.report.ok and not outer.report.forced


def test_reaping_one_worker_leaves_its_siblings_and_reaping_the_root_takes_its_daemons(stage):
    with Reaper() as reaper:
        reaper.spawn(stage.program(programs.root_with_workers_and_daemon))
        one, *others = stage.pids("one two daemon root")
        assert pids(reap(one).graceful) == {one} and living(others) == others
        assert pids(reap(others[-1]).graceful) == set(others)


def test_stop_one_then_all_and_stay_open(stage):
    with Reaper(grace=0) as reaper:
        launchers = [reaper.spawn(stage.program(common.leave_disguised_daemon, name)) for name in "abc"]
        daemons = stage.pids("a b c")
        launchers[0].wait()
        assert reaper.stop(launchers[0]).ok and living(daemons) == daemons[1:]
        assert reaper.stop().ok and not living(daemons)
        reaper.track(reaper.spawn(["sleep", "100"]), name="last")
    assert [entry.name for entry in reaper.report.graceful + reaper.report.forced] == ["last"]


def test_released_and_protected_processes_live(stage):
    with Reaper(grace=0, protect=[f"^{stage.token}$"]) as reaper:
        released = reaper.spawn(stage.program(common.leave_disguised_daemon, "released"))
        reaper.spawn(stage.program(programs.root_with_two_daemons))
        root, *kept = stage.pids("root released named by-id")
        released.wait()
        reaper.release(released)
        reaper.protect(kept[-1])
    assert living([root, *kept]) == kept
    assert resource.prlimit(kept[0], 10) == resource.prlimit(0, 10)


def test_work_that_a_multiplexer_took_on_later_lives(stage):
    with Reaper() as reaper:
        reaper.spawn(stage.program(programs.leave_a_multiplexer_and_a_daemon))
        ours, *theirs = stage.pids("ours server window nohup")
    assert living([ours, *theirs]) == theirs


def test_children_covers_any_library_and_thread_from_then_on(stage):
    older = stage.start(["sleep", "100"])
    with Reaper(children=True, grace=0) as reaper:
        thread = threading.Thread(
            target=subprocess.run, args=[stage.program(common.leave_disguised_daemon, "daemon")]
        )
        thread.start()
        thread.join()
        started = [stage.pid("daemon"), stage.start(["sleep", "100"]).pid]
    assert reaper.report.ok and living([older.pid, *started]) == [older.pid]
    newer = stage.start(["sleep", "100"])
    assert Reaper(children=True).shutdown().ok and alive(newer.pid)


def test_without_marks_tree_and_session_remain_and_the_log_says_so(stage):
    result = stage.run(programs.own_without_marks)
    assert "cannot mark a job" in result.stderr and not alive(stage.pid("orphan"))


class Finished(Exception):
    pass


class FinishedEarly(Finished):
    pass


def test_only_suppressed_types_are_swallowed_and_it_always_shuts_down():
    with Reaper(suppress=Finished) as reaper:
        child = reaper.spawn(["sleep", "100"])
        raise FinishedEarly
    assert child.returncode == -signal.SIGTERM
    with pytest.raises(KeyError), Reaper(suppress=[Finished]) as reaper:
        child = reaper.spawn(["sleep", "100"])
        raise KeyError
    assert child.returncode == -signal.SIGTERM


def test_callbacks_run_once_last_first_and_one_that_fails_or_hangs_stops_nothing():
    calls, forever = [], threading.Event()
    with Reaper(cancel_wait=0.6) as reaper:
        child = reaper.spawn(["sleep", "100"])
        reaper.callback(calls.append, "first")
        reaper.callback(forever.wait)
        reaper.callback(lambda: 1 / 0)
        reaper.callback(lambda: calls.append("last"))
    forever.set()
    assert reaper.shutdown() is reaper.report and calls == ["last", "first"] and child.returncode
    assert [entry.reason[:24] for entry in reaper.report.errors] == [
        "raised ZeroDivisionError",
        "did not return",
    ]


def test_after_shutdown_spawn_raises_and_track_stops_its_target(stage):
    reaper = Reaper()
    reaper.shutdown()
    with pytest.raises(RuntimeError, match="shut down"):
        reaper.spawn(["true"])
    child = stage.start(["sleep", "100"])
    with pytest.raises(RuntimeError, match="shut down"):
        reaper.track(child)
    assert child.returncode == -signal.SIGTERM


def test_simultaneous_shutdowns_share_one_ladder(stage):
    reaper = Reaper()
    reaper.spawn(stage.program(common.saver, "a"))
    stage.pid("a")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(Reaper.shutdown, [reaper] * 4)) == {reaper.report}
    assert stage.events("a") == ["TERM", "saved"]


def test_shutdown_from_a_signal_handler_during_shutdown(stage):
    stage.check(programs.shut_down_from_a_handler_too, *stage.program(common.saver, "a", 1))
    assert stage.events("a") == ["TERM", "saved"]


def test_a_signalled_owner_can_still_signal_what_it_starts_afterwards(stage):
    stage.start(programs.own_a_job_on_term)
    assert not reap(stage.pid("owner"), grace=20).forced


def test_a_forked_copy_stops_only_its_own(stage):
    stage.check(programs.shut_down_in_a_fork)


def test_paths_go_only_when_nothing_has_survived(stage):
    scratch = stage.folder / "scratch"
    (scratch / "read-only").mkdir(parents=True)
    (scratch / "read-only" / "outward").symlink_to(stage.folder)
    (scratch / "read-only").chmod(0o500)
    with Reaper(grace=0, force=False) as reaper:
        reaper.remove_after(scratch)
        reaper.spawn(stage.program(common.deaf_idler, "a"))
        stage.pid("a")
    assert scratch.exists() and not reaper.report.removed
    with Reaper() as reaper:
        assert reaper.remove_after(scratch) is scratch
    assert reaper.report.removed == [str(scratch)] and not scratch.exists() and stage.pid("a")


@pytest.mark.parametrize(
    "path", ["", "/", "/tmp", "/tmp/", "/dev/shm/.", "/tmp/x/..", "/usr", "/home/someone"]
)
def test_shared_folders_are_refused(path):
    reaper = Reaper()
    with pytest.raises(ValueError, match="refusing"):
        reaper.remove_after(path)


def test_async_shutdown_leaves_the_loop_running_and_survives_cancellation(stage):
    async def main():
        async def owner():
            async with reaper:
                reaper.track(await asyncio.create_subprocess_exec(*stage.program(common.saver, "a", 1, 7)))
                await asyncio.to_thread(stage.pid, "a")

        task = asyncio.create_task(owner())
        while not stage.events("a"):
            await asyncio.sleep(0.005)
        assert stage.events("a") == ["TERM"]
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert stage.events("a") == ["TERM", "saved"] and await reaper.ashutdown() is reaper.report
        await asyncio.sleep(0.05)

    reaper = Reaper()
    asyncio.run(main())
    assert reaper.report.ok


@pytest.mark.parametrize("first", ["reaper", "pool"])
def test_the_interpreter_exits_although_a_pool_thread_waits_on_a_child(stage, first):
    stage.check(programs.exit_while_a_pool_thread_waits, first)
    assert not alive(stage.pid("child"))


def test_exit_leaves_a_reaper_that_another_thread_is_using(stage):
    assert stage.check(programs.exit_while_a_thread_owns_a_job) == "0\n"


def test_finished_spawns_are_forgotten_but_not_their_daemons(stage):
    with Reaper(grace=0) as reaper:
        reaper.spawn(stage.program(common.leave_disguised_daemon, "daemon")).wait()
        for _ in range(300):
            reaper.spawn(["true"]).wait()
        assert len(reaper._registry.all()) <= 64 and len(reaper._issuer.marks) <= 64
    assert not alive(stage.pid("daemon"))


@pytest.mark.parametrize("handler", ["only raises", "shuts down"])
def test_nothing_escapes_an_interrupted_spawn(stage, handler):
    (stage.folder / stage.token).symlink_to("/bin/sleep")
    stage.check(programs.interrupt_spawns, handler, stage.folder / stage.token)


def test_an_exit_from_a_signal_handler_does_not_cut_the_grace_short(stage):
    owner = stage.start(programs.exit_on_term, *stage.program(common.saver, "a", 0.5))
    until(lambda: stage.events("a"))
    owner.terminate()
    assert owner.wait() == 143 and stage.events("a") == ["TERM", "saved"]


@pytest.mark.parametrize("spare", [0, 1, 2, 3, 4, 6, 32])
def test_out_of_descriptors_it_finishes_or_says_that_it_has_not(stage, spare):
    outcome = stage.check(programs.shut_down_with_few_descriptors, spare).split()
    finished, unfinished = ["True"] * 3, ["False"] * 3
    assert outcome in {0: [unfinished], 32: [finished]}.get(spare, [finished, unfinished])


def test_a_protected_job_keeps_its_daemons(stage):
    with Reaper() as reaper:
        reaper.protect(reaper.spawn(stage.program(programs.root_with_daemon)))
        job = stage.pids("root daemon")
    assert living(job) == job
