"""What may befall an owner: signals, forks, lost files and descriptors, and others who use its paths."""

import os
import shutil
import signal
import subprocess

import common
import for_trials as programs
import pytest
from reaper import Reaper
from stage import alive, until
from test_guardian import guardians, kill_owner_and_guardian


def signal_the_owners_group(stage, way, number, catches, *wrapper):
    job = [*wrapper, *stage.program(programs.hears, "job", *catches.split())]
    owner = stage.start(
        programs.own_until_interrupted, way, *job, start_new_session=True, stderr=subprocess.DEVNULL
    )
    stage.pids("owner job")
    os.killpg(owner.pid, number)
    until(lambda: not stage.newcomers())
    return stage.events("job")


@pytest.mark.parametrize("way", ["with", "exit", "asyncio"])
@pytest.mark.parametrize(("catches", "heard"), [("SIGINT SIGTERM", "SIGTERM"), ("SIGINT", "SIGINT")])
def test_after_ctrl_c_a_job_hears_one_signal_that_it_catches(stage, way, catches, heard):
    assert signal_the_owners_group(stage, way, signal.SIGINT, catches) == [heard]


def test_after_ctrl_c_the_int_goes_to_the_trainer_and_not_to_its_script(stage):
    script = stage.folder / "train.sh"
    script.write_text('#!/bin/bash\n"$@"\necho next >>"$STAGE/job.events"\n')
    script.chmod(0o755)
    assert signal_the_owners_group(stage, "with", signal.SIGINT, "SIGINT", script) == ["SIGINT"]


def test_a_term_to_the_owners_group_reaches_the_job_once(stage):
    assert signal_the_owners_group(stage, "with", signal.SIGTERM, "SIGINT SIGTERM") == ["SIGTERM"]


@pytest.mark.parametrize("killed", [False, True], ids=["shutdown", "SIGKILL"])
def test_a_cleaned_tmp_disarms_nothing(stage, killed):
    owner = stage.start(programs.own_a_folder, *stage.program(common.saver_with_daemon, "job", 0))
    stage.pids("owner job daemon")
    shutil.rmtree(f"/tmp/.reaper-{os.geteuid()}")
    owner.kill() if killed else stage.tell("go")
    until(lambda: not stage.newcomers())
    assert stage.events("job") == ["TERM", "saved"] and not (stage.folder / "scratch").exists()


def test_more_pipes_than_the_guardian_has_descriptors(stage):
    owner = stage.start(programs.own_more_pipes_than_descriptors, *stage.program(common.saver, "job"))
    stage.pids("owner job")
    owner.kill()
    until(lambda: not stage.newcomers())
    assert stage.events("job") == ["TERM", "saved"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_time_limit_outlasts_its_guardian(stage, number):
    owner = stage.start(programs.own_with_a_time_limit)
    stage.pid("owner")
    guardians()[0].send_signal(number)
    assert owner.wait(30) == 0
    until(lambda: not stage.newcomers())


def test_a_stopped_guardian_does_not_outlast_the_last_reaper(stage):
    with Reaper() as reaper:
        reaper.spawn(["sleep", "100"])
        guardians()[0].suspend()
    until(lambda: not guardians())


def test_after_closerange_no_strangers_socket_is_touched(stage):
    stage.check(programs.close_all_descriptors)
    until(lambda: not stage.newcomers())


def test_a_forked_copy_covers_its_own_children(stage):
    stage.check(programs.cover_children_in_a_fork)


def test_reap_ends_the_callers_own_forkserver(stage):
    stage.check(programs.reap_the_own_forkserver)
    assert not alive(stage.pid("worker"))


@pytest.mark.parametrize("finisher", ["owner", "guardian", "sweep"])
@pytest.mark.parametrize("folder", ["untouched", "made anew", "claimed"])
def test_a_folder_that_has_become_somebody_elses_stays(stage, finisher, folder):
    owner, scratch = stage.start(programs.own_a_folder, "sleep", "100"), stage.folder / "scratch"
    stage.pid("owner")
    with Reaper(guard=False) as other:
        if folder == "made anew":
            scratch.rmdir(), scratch.mkdir()
        elif folder == "claimed":
            other.remove_after(scratch)
        if finisher == "sweep":
            kill_owner_and_guardian(stage)
            stage.sweep()
        else:
            owner.kill() if finisher == "guardian" else stage.tell("go")
        until(lambda: not stage.newcomers())
        assert scratch.exists() == (folder != "untouched")
    assert scratch.exists() == (folder == "made anew")


def test_a_folder_that_is_named_again_is_the_reapers_again(stage):
    owner = stage.start(programs.name_a_folder_again)
    stage.pid("owner")
    owner.kill()
    until(lambda: not stage.newcomers())
    assert not (stage.folder / "scratch").exists()


def test_a_fork_does_not_hold_up_an_aspawn(stage):
    assert stage.start(programs.fork_during_an_aspawn).wait(30) == 0


def test_a_guardian_that_could_not_start_is_tried_again(stage):
    result = stage.run(programs.lose_the_helper_for_a_while)
    assert result.returncode == 0 and result.stderr.count("cannot start a guardian") == 1, result.stderr
