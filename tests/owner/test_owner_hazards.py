"""What may befall an owner: signals, forks, lost files and descriptors, and others who use its paths."""

import os
import shutil
import signal
import subprocess
import sys

import common
import for_trials as programs
import pytest
from reaper import Reaper
from stage import alive, until
from test_guardian import guardians, kill_owner_and_guardian


def hearing(stage, catches):
    return stage.program(programs.hears, "job", *catches.split())


def signal_the_owners_group(stage, way, number, job):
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
    assert signal_the_owners_group(stage, way, signal.SIGINT, hearing(stage, catches)) == [heard]


RUN = "import subprocess as s, sys; sys.exit(s.run(sys.argv[1:]).returncode or 1)"
POLL = "import subprocess as s, sys, time; p = s.Popen(sys.argv[1:]); time.sleep(100)"
SCRIPTS = {
    "plain": '"$@"',
    "a trap that kills": "trap 'kill 0' EXIT; \"$@\"",
    "a trap that cleans up": 'trap \'grep -q saved "$STAGE/job.events" || echo early >>"$STAGE/job.events"\' EXIT; "$@"',
    "its output is read": 'x=$("$@")',
    "timeout": 'timeout 100 "$@"',
    "make": 'printf \'all:\\n\\t%s\\n\\techo next >>"$$STAGE/job.events"\\n\' "${*@Q}" | make -sf -',
    "a driver that waits": f'{sys.executable} -c "{RUN}" "$@"',
    "a driver that sleeps": f'{sys.executable} -c "{POLL}" "$@"',
}


@pytest.mark.parametrize("catches", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("line", SCRIPTS.values(), ids=SCRIPTS)
def test_after_ctrl_c_a_trainer_under_a_wrapper_saves(stage, line, catches):
    script = stage.folder / "train.sh"
    script.write_text(f'#!/bin/bash\n{line}\necho next >>"$STAGE/job.events"\n')
    script.chmod(0o755)
    trainer = stage.program(programs.saves_on, catches)
    assert signal_the_owners_group(stage, "with", signal.SIGINT, [script, *trainer]) == ["saved"]


@pytest.mark.parametrize(
    ("catches", "how", "helper_catches"),
    [
        ("SIGINT", "beside", "SIGINT"),
        ("SIGINT", "beside", "SIGTERM"),
        ("SIGINT", "awaited", "SIGINT"),
        ("SIGTERM", "awaited", "SIGINT"),
    ],
)
def test_after_ctrl_c_a_trainer_with_a_helper_saves(stage, catches, how, helper_catches):
    job = stage.program(
        programs.saves_on, catches, how, *stage.program(programs.hears, "helper", helper_catches)
    )
    assert signal_the_owners_group(stage, "with", signal.SIGINT, job) == ["saved"]
    assert stage.events("helper") == [helper_catches]


def test_a_term_to_the_owners_group_reaches_the_job_once(stage):
    assert signal_the_owners_group(stage, "with", signal.SIGTERM, hearing(stage, "SIGINT SIGTERM")) == [
        "SIGTERM"
    ]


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
