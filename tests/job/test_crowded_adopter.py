"""Orphans among many other children of PID 1, of which a ladder reads only the latest again."""

import os
import signal
import subprocess

import psutil
import pytest
from reaper import Reaper, reap
from stage import living, until

JOB = """
    def leave_daemons(*_):
        ready("signalled")
        wait_for("go")
        for number in range(int(sys.argv[1])):
            if daemon():
                deaf(), idle(f"daemon{number}")
        wait_for(f"daemon{number}")
        os._exit(0)
    signal.signal(signal.SIGTERM, leave_daemons)
    idle("root")
"""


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
    job = stage.start(JOB, daemons)
    stage.pid("root")
    stopper = stage.start(f"import reaper; assert reaper.reap({job.pid}, grace=4).ok")
    stage.pid("signalled")
    for pid in strangers[leaving]:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(psutil.pid_exists, strangers[leaving])))
    stage.tell("go")
    assert stopper.wait(30) == 0 and stage.pid(f"daemon{daemons - 1}")
    assert set(stage.newcomers()) == set(strangers) - set(strangers[leaving])


def test_an_early_orphan_is_found_by_a_session_that_is_claimed_later(stage, crowd):
    """The leader's own mark leads to it only after the first listing; the orphan has dropped the mark."""
    code = """
        import resource
        if child():
            os.setsid()
            if child():
                if child():
                    resource.setrlimit(10, (resource.RLIM_INFINITY,) * 2)
                    idle("orphan")
                os._exit(0)
            idle("leader")
        wait_for("go")
    """
    with Reaper() as reaper:
        launcher = reaper.spawn(stage.program(code))
        orphan, leader = stage.pids("orphan leader")
        until(lambda: psutil.Process(orphan).ppid() == 1)
        crowd("orphans", 1000)
        stage.tell("go")
        launcher.wait()
    assert living([orphan, leader]) == [] and len(stage.newcomers()) == 999


def test_the_callers_own_crowd_is_left(stage):
    others = [stage.start(["sleep", "100"]).pid for _ in range(400)]
    job = stage.start(JOB, 2)
    stage.pid("root"), stage.tell("go")
    assert reap(job, grace=1).ok
    assert set(stage.newcomers()) == set(others)


def test_an_orphan_that_awaits_a_decision_outlasts_a_ctrl_c(stage, crowd, monkeypatch):
    reaper = Reaper()
    reaper.spawn(stage.program("daemon() and (comm('bash'), idle('shell'))")).wait()
    shell = stage.pid("shell")
    crowd("orphans", 1000)

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("reaper._members.Members._decide", interrupt)
    with pytest.raises(KeyboardInterrupt):
        reaper.shutdown()
    assert reaper.report.ok and living([shell]) == []


def test_a_stranger_whose_stat_blocks_holds_up_no_ladder(stage, strangers):
    """It stands for one that is stuck in execve, and is where the bookmark would fall. Faked by a FIFO."""
    job = stage.start(["sleep", "100"])
    fifo, stat = stage.folder / "fifo", f"/proc/{strangers[-65]}/stat"
    os.mkfifo(fifo)
    subprocess.run(["mount", "--bind", fifo, stat], check=True)
    try:
        stopper = stage.start(f"import reaper; assert reaper.reap({job.pid}).ok")
        assert stopper.wait(20) == 0 and job.wait() == -signal.SIGTERM
    finally:
        subprocess.run(["umount", "--lazy", stat], check=True)
