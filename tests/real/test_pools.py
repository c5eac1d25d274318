"""Other libraries' pools, joblib's and dask's: they neither restart their workers nor cut their saves short."""

import for_pools as programs
import pytest
from stage import until

either_way = pytest.mark.parametrize("how", ["tracked", "children"])


@pytest.fixture(autouse=True)
def nothing_but_loopback(stage):
    yield
    assert stage.events("network") == []


def test_joblib_works_in_each_trials_reaper(stage):
    stage.check(programs.joblib_trials)


def test_joblib_keeps_workers_that_are_older_than_the_reaper(stage):
    stage.check(programs.joblib_before_and_after)


@either_way
@pytest.mark.parametrize("trials", [programs.loky_trials, programs.dask_trials, programs.async_dask])
def test_a_pool_ends_with_its_reaper_and_nothing_restarts(stage, trials, how):
    stage.check(trials, how)


@either_way
@pytest.mark.parametrize("savers", [programs.loky_savers, programs.dask_savers])
def test_a_pool_does_not_kill_a_worker_that_saves(stage, savers, how):
    stage.check(savers, how)
    assert stage.events("quick") == stage.events("slow") == ["TERM", "saved"]


@either_way
def test_a_later_dask_worker_and_its_daemon_go_when_the_owner_is_killed(stage, how):
    owner = stage.start(programs.dask_owner, how)
    until((stage.folder / "owner.pid").exists, 90)
    owner.kill()
    until(lambda: not stage.newcomers())


def test_a_report_is_not_ok_while_an_unknown_thread_restarts_children(stage):
    assert stage.start(programs.restart_children).wait(60) == 0
