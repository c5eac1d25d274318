"""The ladder's timing, with a fake job on a fake clock."""

from contextlib import nullcontext

import pytest
from reaper._base import deadline
from reaper._base.report import Report
from reaper._job import ladder
from reaper._job.ladder import LINGER, SLICE, Companion, Ladder
from reaper._job.policy import Policy
from reaper._native import Group, Sender, Whom

pytestmark = pytest.mark.anywhere
NEVER = float("inf")


class FakeJob:
    """It is its own core. Time passes only while the ladder waits for it."""

    settled, stale = True, False

    def __init__(self):
        self.core, self.spared = self, {}
        self.now = 0.0
        self.ends = {"workers": NEVER, "cleaners": 0}
        self.dies_of_kill = True
        self.stop_runs_until = 0
        self.raises = {}
        """By time, what a signal handler raises."""
        self.first = {}
        """When each thing was first done to it."""

    @property
    def stop_in_charge(self):
        return self.now < self.stop_runs_until

    def __len__(self):
        return 1

    def signal(self, whom):
        self.first.setdefault("in turn" if whom == Whom.IN_TURN else "everybody", self.now)

    def kill(self, group, time_left):
        self.first.setdefault(f"kill {name_of(group)}", self.now)
        if self.dies_of_kill:
            self.ends[name_of(group)] = self.now

    def wait(self, group, seconds):
        end = self.ends[name_of(group)]
        self.now = max(self.now, min(self.now + seconds, end))
        for time in [time for time in self.raises if time <= self.now]:
            raise self.raises.pop(time)
        return end <= self.now

    def end(self):
        self.first["end"] = self.now

    def nothing(self, *_):
        return []

    begin = look = freeze = members = living = possible_wrappers = spare_guardians_on_duty = nothing


def name_of(group):
    return "workers" if group == Group.WORKERS else "cleaners"


@pytest.fixture
def job(monkeypatch):
    job = FakeJob()
    monkeypatch.setattr(deadline, "monotonic", lambda: job.now)
    monkeypatch.setattr(ladder, "build_report", lambda *_, **__: Report())
    return job


def run(job, companion=None, sender=Sender.ORDINARY, **settings):
    return Ladder(job, Policy(**{"grace": 100, "kill_wait": 30} | settings), companion, sender=sender).run()


def assert_times(job, times):
    assert job.first == pytest.approx({"in turn": 0} | times, abs=2.1 * SLICE)


def test_it_returns_when_the_job_has_gone(job):
    job.ends["workers"] = 7
    assert run(job).elapsed == pytest.approx(7)
    assert_times(job, {"end": 7})


def test_everybody_is_asked_in_the_last_tenth_and_killed_when_the_grace_ends(job):
    run(job)
    assert_times(job, {"everybody": 90, "kill workers": 100, "end": 100})


def test_what_outlives_sigkill_is_abandoned_and_keeps_its_cleaners(job):
    job.dies_of_kill, job.ends["cleaners"] = False, NEVER
    run(job)
    assert_times(job, {"everybody": 90, "kill workers": 100, "end": 130})


def test_without_force_nobody_is_hurried_or_killed(job):
    run(job, force=False)
    assert_times(job, {"end": 100})


def test_with_no_grace_everybody_is_still_asked_first(job):
    run(job, grace=0)
    assert list(job.first.items()) == [("everybody", 0), ("kill workers", 0), ("end", 0)]


def test_cleaners_get_their_time_after_the_workers(job):
    job.ends = {"workers": 7, "cleaners": NEVER}
    run(job)
    assert_times(job, {"kill cleaners": 7 + LINGER, "end": 7 + LINGER})


def test_ctrl_c_skips_the_grace_and_a_second_one_ends_the_waiting(job):
    job.dies_of_kill, job.raises = False, {5: KeyboardInterrupt(), 8: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        run(job)
    assert_times(job, {"everybody": 5, "kill workers": 5, "end": 8})


def test_ctrl_c_on_stop_kills_nothing(job):
    job.raises = {5: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        run(job, sender=Sender.STOP_COMMAND)
    assert_times(job, {"end": 5})


def test_an_exit_from_a_handler_neither_shortens_nor_restarts_the_grace(job):
    job.raises = {50: SystemExit()}
    with pytest.raises(SystemExit):
        run(job)
    assert_times(job, {"everybody": 90, "kill workers": 100, "end": 100})


def test_a_supervisor_begins_only_when_stop_has_ended(job):
    job.stop_runs_until = 500
    run(job, sender=Sender.SUPERVISOR)
    assert_times(job, {"in turn": 500, "everybody": 590, "kill workers": 600, "end": 600})


@pytest.mark.parametrize(("raises", "asked", "killed"), [({}, 590, 600), ({5: KeyboardInterrupt()}, 5, 5)])
def test_a_companion_can_stop_the_clock_but_not_against_ctrl_c(job, raises, asked, killed):
    class Patient(Companion):
        def stops_the_clock(self):
            return job.now < 500

    job.raises = dict(raises)
    with pytest.raises(KeyboardInterrupt) if raises else nullcontext():
        run(job, Patient())
    assert_times(job, {"everybody": asked, "kill workers": killed, "end": killed})
