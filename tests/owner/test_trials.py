"""One Reaper for many trials: `aspawn`, time limits, settings for one `stop`, nesting and small records."""

import asyncio
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import for_trials as programs
import psutil
import pytest
from reaper import Reaper
from stage import alive, living, pids, until

SLEEP = ["sleep", "100"]
PIPE = subprocess.PIPE


def in_a_loop(trial, **settings):
    """Runs `trial` with a Reaper of its own, and returns that."""

    async def main():
        async with Reaper(**settings) as reaper:
            await asyncio.wait_for(trial(reaper), 60)
        await asyncio.sleep(0.05)  # For the loop to hear of its children's ends.
        return reaper

    return asyncio.run(main())


def test_aspawn_is_create_subprocess_exec_and_holds_a_quick_daemon(stage):
    async def trial(reaper):
        cat = await reaper.aspawn("cat; echo $A", shell=True, env={"A": "b"}, stdin=PIPE, stdout=PIPE)
        assert type(cat) is asyncio.subprocess.Process and await cat.communicate(b"a") == (b"ab\n", None)
        starter = await reaper.aspawn(["sh", "-c", "setsid sleep 100 >&- & echo $!"], stdout=PIPE)
        daemons.append(int((await starter.communicate())[0]))

    daemons = []
    assert pids(in_a_loop(trial).report.graceful) == set(daemons) and not living(daemons)


def test_aspawn_raises_what_asyncio_raises_and_leaves_nothing(stage):
    async def trial(reaper):
        await (await reaper.aspawn(["true"])).wait()
        before = psutil.Process().num_fds()
        with pytest.raises(FileNotFoundError, match="no-such-program"):
            await reaper.aspawn(["no-such-program"], stdin=PIPE, stdout=PIPE, timeout=100)
        with pytest.raises(FileNotFoundError, match="/no/such"):
            await reaper.aspawn(["true"], cwd="/no/such")
        with pytest.raises(ValueError, match="text"):
            await reaper.aspawn(["true"], text=True)
        await asyncio.sleep(0.05)
        assert psutil.Process().num_fds() <= before and not psutil.Process().children()

    assert in_a_loop(trial).report.ok


@pytest.mark.parametrize("turns", range(1, 5))
def test_a_cancelled_aspawn_loses_nothing(stage, turns):
    async def trial(reaper):
        task = asyncio.create_task(reaper.aspawn("setsid sleep 100 & sleep 100", shell=True))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    assert in_a_loop(trial).report.ok and stage.newcomers() == []


def test_simultaneous_aspawns_inherit_nothing_from_each_other(stage):
    async def trial(reaper):
        options = {"shell": True, "stdout": PIPE, "close_fds": False}
        jobs = await asyncio.gather(*(reaper.aspawn("ls /proc/$$/fd", **options) for _ in range(3)))
        plain = subprocess.run("ls /proc/$$/fd", **options).stdout
        assert [(await job.communicate())[0] for job in jobs] == [plain] * 3

    in_a_loop(trial)


def test_aspawn_takes_a_time_limit(stage):
    async def trial(reaper):
        job = await reaper.aspawn(SLEEP, timeout=0.05)
        assert await job.wait() == -signal.SIGTERM and reaper.timed_out(job)

    in_a_loop(trial)


def test_the_pipes_of_an_aspawned_job_outlast_its_owner(stage):
    owner = stage.start(programs.own_until_interrupted, "asyncio", *stage.program(common.saver, "job"))
    stage.pids("owner job")
    owner.kill()
    until(lambda: not stage.newcomers())
    assert stage.events("job") == ["TERM", "saved"]


def test_a_time_limit_ends_one_job_with_its_daemon_and_lets_it_save(stage):
    with Reaper() as reaper:
        other = reaper.spawn(SLEEP, timeout=float("inf"))
        job = reaper.spawn(stage.program(common.saver_with_daemon, "job"), timeout=2)
        daemon = stage.pid("daemon")
        assert job.wait(20) == 0 and reaper.timed_out(job) and stage.events("job") == ["TERM", "saved"]
        until(lambda: not alive(daemon))
        assert other.poll() is None and not reaper.timed_out(other)
    assert reaper.timed_out(job)


def test_a_command_that_ended_in_time_has_not_timed_out_but_its_daemon_goes(stage):
    with Reaper() as reaper:
        job = reaper.spawn("setsid sleep 100 >&- & echo $!", shell=True, stdout=PIPE, timeout=1)
        daemon = int(job.communicate()[0])
        until(lambda: not alive(daemon))
        assert not reaper.timed_out(job)


@pytest.mark.parametrize("count", [1, 400], ids=["one", "more than the socket holds"])
def test_time_limits_hold_while_the_owner_is_frozen(stage, count):
    owner = stage.start(programs.freeze_with_time_limits, count)
    until(lambda: psutil.Process(owner.pid).status() == "stopped", 60)
    until(lambda: not living(each.pid for each in psutil.Process(owner.pid).children()), 60)
    owner.send_signal(signal.SIGCONT)
    assert owner.wait(30) == 0


def test_a_released_job_has_no_time_limit(stage):
    with Reaper() as reaper:
        free = reaper.spawn(SLEEP, timeout=1)
        reaper.release(free)
        reaper.spawn(SLEEP, timeout=1.1).wait(20)
    assert free.poll() is None and not reaper.timed_out(free)
    free.kill(), free.wait()


@pytest.mark.parametrize("limit", ["timeout", "idle_timeout"])
@pytest.mark.parametrize("touched", [False, True], ids=["untouched", "touched since"])
def test_what_a_timer_ended_is_not_reported_as_graceful(stage, limit, touched):
    with Reaper(idle_timeout=1.5 if limit == "idle_timeout" else None) as reaper:
        reaper.spawn(stage.program(common.saver, "job", 0.7), timeout=1.5 if limit == "timeout" else None)
        until(lambda: stage.events("job"))
        if touched:
            reaper.touch()
    assert pids(reaper.report.forced) == {stage.pid("job")} and not reaper.report.graceful
    assert stage.events("job") == ["TERM", "saved"]


def test_bad_limits_and_settings_are_refused_before_anything_is_done(stage):
    with Reaper() as reaper, Reaper(guard=False) as unguarded:
        job = reaper.spawn(SLEEP)
        for error, call in (
            (ValueError, lambda: reaper.spawn(SLEEP, timeout=-1)),
            (TypeError, lambda: reaper.spawn(SLEEP, timeout="1")),
            (ValueError, lambda: unguarded.spawn(SLEEP, timeout=1)),
            (TypeError, lambda: reaper.timed_out(job.pid)),
            (TypeError, lambda: reaper.stop(job, graec=1)),
            (ValueError, lambda: reaper.stop(job, signal="NOPE")),
        ):
            with pytest.raises(error):
                call()
        assert [each.pid for each in psutil.Process().children()] == [job.pid] and job.poll() is None


def test_the_settings_of_one_stop_are_for_that_call(stage):
    with Reaper(grace=1000) as reaper:
        deaf = reaper.spawn(stage.program(common.deaf_idler, "deaf"))
        hung_up, last = reaper.spawn(SLEEP), reaper.spawn(SLEEP)
        stage.pid("deaf")
        assert pids(reaper.stop(deaf, grace=0, force=False).abandoned) == {deaf.pid}
        assert pids(reaper.stop(deaf, grace=0).forced) == {deaf.pid}
        assert reaper.stop(hung_up, signal="HUP").ok
    assert [each.returncode for each in (deaf, hung_up, last)] == [-9, -1, -15]


def test_reapers_of_children_nest(stage):
    with Reaper(children=True) as outer:
        before = stage.start(SLEEP)
        with Reaper(children=True) as inner:
            inside, outers = stage.start(SLEEP), outer.spawn(SLEEP)
        after = stage.start(SLEEP)
    assert pids(inner.report.graceful) == {inside.pid}
    assert pids(outer.report.graceful) == {before.pid, outers.pid, after.pid}


def test_reapers_of_children_may_close_out_of_order(stage):
    mark = psutil.Process().rlimit(psutil.RLIMIT_LOCKS)
    older, newer = Reaper(children=True), Reaper(children=True)
    assert older.shutdown().ok
    job = stage.start(SLEEP)
    assert pids(newer.shutdown().graceful) == {job.pid}
    assert psutil.Process().rlimit(psutil.RLIMIT_LOCKS) == mark


def test_two_trial_threads_cannot_both_have_all_children(stage):
    with ThreadPoolExecutor(1) as other:
        first = other.submit(Reaper, children=True).result()
        with pytest.raises(RuntimeError, match="cannot be told apart by thread"):
            Reaper(children=True)
    assert Reaper(children=True).shutdown().ok and first.shutdown().ok


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_an_older_pool_keeps_the_workers_that_it_starts_under_a_newer_reaper(stage, method):
    stage.check(programs.use_an_older_pool, method)


def test_an_older_pool_that_has_had_no_work_yet_is_older_too(stage):
    stage.check(programs.use_an_older_executor_for_the_first_time)


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_an_older_executor_finishes_work_that_it_gets_around_the_shutdown(stage, method, when):
    stage.check(programs.give_an_older_executor_its_first_work, method, when)


def test_a_forked_worker_does_not_wait_for_its_own_start(stage):
    stage.check(programs.shut_down_in_a_thread_of_a_forked_worker)


def test_an_older_pool_keeps_a_worker_that_is_still_starting(stage):
    stage.check(programs.use_an_older_pool_that_starts_workers_slowly)


def test_an_older_pool_that_is_tracked_ends(stage):
    stage.check(programs.track_an_older_pool)


def test_release_leaves_the_claim_of_another_reaper(stage):
    with Reaper() as first:
        job = first.spawn(stage.program(common.saver_with_daemon, "job", 0))
        members = stage.pids("job daemon")
        with Reaper() as second:
            second.release(second.track(job))
        assert living(members) == members
    assert not living(members)


@pytest.mark.parametrize(
    "prepare", [lambda: os.closerange(3, 1000), lambda: [os.dup2(2, fd) for fd in range(3, 50)], os.setsid]
)
def test_a_preexec_fn_may_do_as_it_likes(stage, prepare):
    with Reaper() as reaper:
        job = reaper.spawn("setsid sleep 100 >&- & echo $!", shell=True, stdout=PIPE, preexec_fn=prepare)
        daemon = int(job.communicate()[0])
    assert not alive(daemon)


def test_a_job_has_its_own_session_unless_the_caller_chooses(stage):
    with Reaper() as reaper:
        own, shared = reaper.spawn(SLEEP), reaper.spawn(SLEEP, start_new_session=False)
        assert (os.getsid(own.pid), os.getsid(shared.pid)) == (own.pid, os.getsid(0))


@pytest.mark.parametrize("at_once", [1, 40])
def test_records_stay_small_over_many_trials(stage, at_once):
    with Reaper(children=True) as reaper:
        for first in range(0, 800, at_once):
            folders = [reaper.remove_after(stage.folder / str(first + at)) for at in range(at_once)]
            for folder in folders:
                folder.mkdir()
            if first % 4 == 0:
                with reaper.spawn(["cat"], stdin=PIPE, timeout=100) as job:
                    reaper.release(job)
            else:
                reaper.remove_after(folders[0])
            for folder in folders:
                folder.rmdir()
        files = list(Path(f"/tmp/.reaper-{os.geteuid()}").iterdir())
        assert len(files) == 2 and sum(file.read_text().count(str(stage.folder)) for file in files) < 600
        assert len(reaper._issuer.record.paths) < 200 and len(reaper._children._older) < 10


def test_a_path_that_is_named_during_a_shutdown_is_removed_or_refused(stage):
    def name_folders():
        for number in range(10_000):
            (folder := stage.folder / str(number)).mkdir()
            try:
                accepted.append(reaper.remove_after(folder))
            except RuntimeError:
                return folder.rmdir()

    for _ in range(20):
        reaper, accepted = Reaper(), []
        thread = threading.Thread(target=name_folders)
        thread.start()
        until(accepted.copy)
        reaper.shutdown()
        thread.join()
        assert not list(stage.folder.iterdir()) and not list(Path("/tmp").glob(".reaper-*/*"))
