"""A save survives `run`, `stop` and the owner's own end, and what they say of it is true."""

import json
import os
import shlex
import signal
import subprocess
import time

import common
import for_run as programs
import for_stop
import psutil
import pytest
from stage import REAPER, alive, until
from terminal import Terminal

RUN = [*REAPER, "run"]


@pytest.fixture(autouse=True)
def state(stage):
    stage.env.update(XDG_STATE_HOME=str(stage.folder), ARTIFACT_ROOT="")


def line(stage, *job):
    return shlex.join(stage.program(*job))


@pytest.mark.parametrize("status", [0, 17])
def test_stop_gives_the_commands_exit_status(stage, status):
    stage.reaper("run", "--name", "a", "--detach", "--", *stage.program(common.saver, "a", 0, status))
    stage.pid("a")
    assert json.loads(stage.reaper("stop", "a", "--json").stdout)["exit_status"] == status


def test_stop_points_to_the_log_of_a_run_that_has_crashed(stage):
    stage.reaper("run", "--name", "a", "--detach", "--", "false")
    until(lambda: not stage.newcomers())
    result = stage.reaper("stop", "a")
    assert result.returncode == 1 and str(stage.folder / "reaper" / "a.log") in result.stderr


def test_a_script_under_a_foreground_run_is_ended_before_it_can_begin_its_next_command(stage):
    script = line(stage, programs.save_when_told) + "; echo next >>a.events"
    run = stage.start([*RUN, "--name", "a", "--grace", "0.1", "--", "sh", "-c", script])
    stage.pid("a")
    until((stage.folder / "reaper" / "a.pid").exists)
    (shell,) = (it for it in psutil.Process(run.pid).children() if it.name() == "sh")
    stop = stage.start([*REAPER, "stop", "a"])
    until(lambda: stage.events("a") and not alive(shell.pid))
    stage.tell("go")
    assert stop.wait() == 0 and stage.events("a") == ["TERM", "saved"]


@pytest.mark.parametrize("ending", ["timeout", signal.SIGTERM, signal.SIGKILL])
def test_a_stop_that_gave_up_leaves_run_armed(stage, ending):
    limit = ["--timeout", "2"] if ending == "timeout" else []
    run = stage.start([*RUN, "--name", "a", "--grace", "0.1", *limit, *stage.program(common.counter, "a")])
    stage.pid("a")
    until((stage.folder / "reaper" / "a.pid").exists)
    assert stage.reaper("stop", "a", "--grace", "0").returncode == 2
    if not limit:
        run.send_signal(ending)
    until(lambda: not stage.newcomers())
    assert stage.events("a") == ["TERM"]


@pytest.mark.parametrize("meanwhile", [None, signal.SIGTERM, signal.SIGKILL])
def test_while_stop_waits_run_and_its_guardian_neither_signal_nor_kill(stage, meanwhile):
    command = ["sh", "-c", line(stage, programs.save_when_told) + "; :"]
    run = stage.start([*RUN, "--name", "a", "--grace", "0.1", "--", *command])
    stage.pid("a")
    until((stage.folder / "reaper" / "a.pid").exists)
    stop = stage.start([*REAPER, "stop", "a"])
    until(lambda: stage.events("a"))
    if meanwhile:
        run.send_signal(meanwhile)
    time.sleep(1)  # Ten times the grace.
    stage.tell("go")
    assert stop.wait() == 0 and stage.events("a") == ["TERM", "saved"]
    until(lambda: not stage.newcomers())
    assert os.listdir(stage.folder / "reaper") == []


def test_stop_says_that_its_signal_is_ignored_before_the_grace_ends(stage):
    stage.start(common.deaf_idler, "a")
    stop = stage.start([*REAPER, "stop", "--pid", str(stage.pid("a"))], stderr=subprocess.PIPE, text=True)
    assert f"SIGTERM is ignored by {stage.pid('a')}" in stop.stderr.readline()


def test_stop_does_not_suggest_force_in_the_middle_of_a_sound_save(stage):
    stage.start(for_stop.trainer_with_a_deaf_worker)
    result = stage.reaper("stop", "--pid", stage.pids("a worker")[0])
    assert result.returncode == 0 and "ignored" not in result.stderr


def test_stop_says_who_waits_for_whom_and_what_overrides_that(stage):
    stage.start(programs.counter_with_a_worker)
    leader, worker = stage.pids("a worker")
    said = stage.reaper("stop", "--pid", leader, "--grace", "0.1").stderr
    assert f"not signalled yet, as it waits for {leader}" in said and alive(worker)
    (command,) = [each for each in said.splitlines() if "--all-at-once" in each]
    stage.start(shlex.split(command))
    until(lambda: not alive(worker))
    assert stage.events("a") == ["TERM"]


def test_later_work_inherits_nothing_from_a_stop(stage):
    stage.start(for_stop.scheduler, start_new_session=True)
    assert stage.reaper("stop", "--pid", stage.pid("scheduler"), "--grace", "0").returncode == 2
    stage.tell("go")
    later, owner, guarded = stage.pids("later owner guarded")
    assert stage.reaper("stop", "--pid", later).returncode == 0
    os.kill(owner, signal.SIGKILL)
    until(lambda: not alive(guarded))
    assert stage.events("later") == stage.events("guarded") == ["TERM", "saved"]


@pytest.mark.parametrize("wrapper", ["exec {}", "{}; :"])
@pytest.mark.parametrize(("words", "events"), [([], ["TERM", "saved"]), (["--grace", "0.1"], ["TERM"])])
def test_whoever_sends_term_owns_the_kill_unless_a_grace_is_given(stage, wrapper, words, events):
    script = wrapper.format(line(stage, common.saver, "a", 0.8))
    run = stage.start(programs.run_with_a_short_default_grace, *words, "--", "sh", "-c", script)
    stage.pid("a")
    run.terminate()
    run.wait()
    assert stage.events("a") == events and stage.newcomers() == []


def test_a_time_limit_still_holds_after_a_term(stage):
    run = stage.start(
        programs.run_with_a_short_default_grace, "--timeout", "1.5", *stage.program(common.counter, "a")
    )
    stage.pid("a")
    run.terminate()
    assert run.wait(10) == 137 and stage.events("a") == ["TERM"]


def test_a_suspended_stop_does_not_hold_off_a_time_limit(stage):
    run = stage.start([*RUN, "--timeout", "2", "--grace", "0.1", *stage.program(common.counter, "a")])
    stop = stage.start([*REAPER, "stop", "--pid", str(stage.pid("a"))])
    until(lambda: stage.events("a"))
    stop.send_signal(signal.SIGSTOP)
    assert run.wait(10) == 137


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_signal_that_reached_the_whole_job_is_not_repeated(stage, name):
    """As systemd does, this signals the main process, and then every other."""
    run = stage.start([*RUN, "--", *stage.program(programs.count_signals, "a")])
    stage.pid("a")
    for pid in sorted(stage.newcomers(), key=lambda pid: pid != run.pid):
        os.kill(pid, signal.Signals[name])
    assert run.wait() == 0 and stage.events("a") == [name]


def test_ctrl_c_on_the_owner_lets_each_child_save_on_the_signal_that_it_catches(stage):
    commands = line(stage, common.saver, "term"), line(stage, programs.saver_on_int, "int")
    with Terminal(stage, stage.program(programs.own, *commands)) as terminal:
        stage.pids("term int owner")
        terminal.type("\x03")
        terminal.expect("KeyboardInterrupt")
    assert stage.events("term") == stage.events("int") == ["TERM", "saved"]


def test_a_spawned_child_can_read_the_terminal(stage):
    with Terminal(stage, stage.program(programs.own, line(stage, programs.echo))) as terminal:
        terminal.expect("ready")
        terminal.type("one\n")
        terminal.expect("got ONE")


def test_a_term_to_the_owners_group_reaches_its_job_once(stage):
    owner = stage.start(programs.own, line(stage, common.saver, "a"), start_new_session=True)
    stage.pids("a owner")
    os.killpg(owner.pid, signal.SIGTERM)
    until(lambda: not stage.newcomers())
    assert stage.events("a") == ["TERM", "saved"]


def test_run_holds_a_daemon_that_lost_its_mark(stage):
    script = f"ulimit -x unlimited; {line(stage, programs.leave_a_deaf_daemon)}"
    assert stage.reaper("run", "--grace", "0.1", "--", "bash", "-c", script).returncode == 0
    assert not alive(stage.pid("daemon"))


def test_a_second_stop_ends_a_shell_that_a_killed_one_left_paused(stage):
    script = f"trap exit TERM; {line(stage, programs.save_when_told)}; :"
    shell = psutil.Process(int(stage.reaper("run", "--name=a", "--detach", "bash", "-c", script).stdout))
    stage.pid("a")
    stop = stage.start([*REAPER, "stop", "a"])
    until(lambda: shell.status() == "stopped" and stage.events("a"))
    stop.kill(), stop.wait(), stage.tell("go")
    assert stage.reaper("stop", "a").returncode == 0 and stage.events("a") == ["TERM", "saved"]
