"""Orphans among many other children of PID 1."""

import os
import signal

import common
import for_crowded_adopter as programs
import psutil
import pytest
from reaper import Reaper, reap
from stage import living, until


@pytest.fixture
def strangers(stage, crowd):
    """In the order in which the kernel lists them."""
    crowd("orphans", 1500)
    new = set(stage.newcomers())
    with open("/proc/1/task/1/children") as children:
        return [pid for pid in map(int, children.read().split()) if pid in new]


@pytest.mark.parametrize(
    ("leaving", "daemons"),
    [(slice(0), 3), (slice(20), 3), (slice(700), 3), (slice(-100, None), 3), (slice(20), 100)],
    ids=["nobody leaves", "a few leave", "many leave", "the latest leave", "many are born"],
)
def test_daemons_born_during_the_grace_are_found(stage, strangers, leaving, daemons):
    job = stage.start(programs.leave_daemons_on_term, daemons)
    stage.pid("root")
    stopper = stage.start(common.reap_pid, job.pid, 4)
    stage.pid("signalled")
    for pid in strangers[leaving]:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(psutil.pid_exists, strangers[leaving])))
    stage.tell("go")
    assert stopper.wait(30) == 0 and stage.pid(f"daemon{daemons - 1}")
    assert set(stage.newcomers()) == set(strangers) - set(strangers[leaving])


def test_an_early_orphan_is_found_by_a_session_that_is_claimed_later(stage, crowd):
    """The leader's own mark leads to it only after the first listing; the orphan has dropped the mark."""
    with Reaper() as reaper:
        launcher = reaper.spawn(stage.program(programs.session_with_an_unmarked_orphan))
        orphan, leader = stage.pids("orphan leader")
        until(lambda: psutil.Process(orphan).ppid() == 1)
        crowd("orphans", 1000)
        stage.tell("go")
        launcher.wait()
    assert living([orphan, leader]) == [] and len(stage.newcomers()) == 999


def test_the_callers_own_crowd_is_left(stage):
    others = [stage.start(["sleep", "100"]).pid for _ in range(400)]
    job = stage.start(programs.leave_daemons_on_term, 2)
    stage.pid("root"), stage.tell("go")
    assert reap(job, grace=1).ok
    assert set(stage.newcomers()) == set(others)


def test_an_orphan_that_awaits_a_decision_outlasts_a_ctrl_c(stage, crowd, monkeypatch):
    reaper = Reaper()
    reaper.spawn(stage.program(programs.leave_a_shell)).wait()
    shell = stage.pid("shell")
    crowd("orphans", 1000)

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("reaper._job.job.Job._decide", interrupt)
    with pytest.raises(KeyboardInterrupt):
        reaper.shutdown()
    assert reaper.report.ok and living([shell]) == []
