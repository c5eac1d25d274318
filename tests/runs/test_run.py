"""The `run` command, alone and with `stop`."""

import os
import shlex
import signal
import subprocess

import common
import for_run as programs
import psutil
import pytest
from stage import REAPER, alive, until
from terminal import Terminal

RUN = [*REAPER, "run"]


@pytest.fixture(autouse=True)
def state(stage):
    stage.env.update(XDG_STATE_HOME=str(stage.folder), ARTIFACT_ROOT="")
    return stage.folder / "reaper"


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["--", "sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -USR1 $$"], 128 + signal.SIGUSR1),
        (["--timeout", "0.1", "--", "sleep", "100"], 124),
        (["--timeout", "1", "--grace", "0", "--", "sh", "-c", "trap '' TERM; sleep 100"], 137),
        (["--timeout", "soon", "--", "true"], 125),
        (["--"], 125),
        (["--detach", "--", "true"], 125),
        (["--", "/dev/null"], 126),
        (["--name", "x", "--", "no-such-program"], 127),
        (["--name", "x", "--detach", "--", "no-such-program"], 127),
    ],
)
def test_it_exits_as_timeout_does(stage, state, words, code):
    assert stage.reaper("run", *words).returncode == code
    assert stage.newcomers() == [] and not [*state.glob("*.pid"), *state.glob("*.env")]


def test_streams_descriptors_and_arguments_pass_through(stage):
    line = f"echo in | {shlex.join(RUN)} -- sh -c 'cat; echo \"$@\" >&7' sh -- --grace 7>&2"
    result = stage.run(["sh", "-c", line])
    assert (result.stdout, result.stderr) == ("in\n", "-- --grace\n")


def test_nothing_is_left_when_the_command_exits(stage):
    command = stage.program(programs.leave_a_deaf_daemon)
    assert stage.reaper("run", "--grace", "0.1", "--", *command).returncode == 0 and stage.newcomers() == []


def test_a_tee_that_outlives_the_command_finishes_its_log(stage):
    stage.reaper("run", "--", "bash", "-c", "exec > >(tee log >/dev/null); seq 20000", cwd=stage.folder)
    assert len((stage.folder / "log").read_text().split()) == 20000


def test_nothing_is_left_when_run_is_killed(stage):
    run = stage.start([*RUN, "--", *stage.program(common.saver_with_daemon, "a")])
    stage.pids("a daemon")
    run.kill()
    until(lambda: not stage.newcomers())
    assert stage.events("a") == ["TERM", "saved"]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_signals_are_forwarded_once(stage, send):
    run = stage.start([*RUN, "--", *stage.program(programs.note_signals)], start_new_session=True)
    stage.pid("a")
    for sent, name in enumerate(["SIGHUP", "SIGINT", "SIGUSR1", "SIGTERM"], 1):
        send(run.pid, signal.Signals[name])
        until(lambda: len(stage.events("a")) >= sent)  # noqa: B023
    assert run.wait() == 5 and stage.events("a") == ["SIGHUP", "SIGINT", "SIGUSR1", "TERM", "saved"]


def test_nohup_is_respected(stage):
    run = stage.start(["nohup", *RUN, "--", *stage.program(common.waiter, "a")])
    for pid in (stage.pid("a"), run.pid):
        os.kill(pid, signal.SIGHUP)
    stage.tell("go")
    assert run.wait() == 0


def test_as_pid_1_it_collects_orphans_and_obeys_term(stage):
    under = ["unshare", "--pid", "--fork", "--mount-proc"]
    assert (
        stage.reaper(
            "run", "--", *stage.program(programs.leave_orphans_then_signal_pid_1), under=under
        ).returncode
        == 9
    )


def detach(stage, job, *words):
    """`job` is a program and its arguments."""
    result = stage.reaper("run", "--name", "train", "--detach", *words, "--", *stage.program(*job))
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


def test_detach_pairs_with_stop(stage, state):
    pid = detach(stage, [common.saver_with_daemon, "a", 0])
    assert pid == stage.pids("a daemon")[0] == int((state / "train.pid").read_text())
    assert f"PGID={pid}\n" in (state / "train.env").read_text()
    refused = stage.reaper("run", "--name", "train", "--", "true")
    assert refused.returncode == 125 and "still going" in refused.stderr
    assert stage.reaper("stop", "train").returncode == 0 and stage.newcomers() == []
    assert os.listdir(state) == ["train.log"] and (state / "train.log").read_text() == "saving\nsaved\n"


def test_of_many_that_start_under_one_name_one_wins(stage, state):
    state.mkdir()
    (state / "train.pid").write_text("4000000\n")
    command = [*RUN, "--name", "train", "--detach", "--", *stage.program(programs.note_the_start)]
    runs = [stage.start(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(6)]
    assert sorted(run.wait() for run in runs) == [0] + [125] * 5
    assert stage.pid("a") == int((state / "train.pid").read_text()) and stage.events("all") == ["started"]


@pytest.mark.parametrize("line", ["{}", "{} | cat", "sh -c '{}; exit $?'"])
def test_stdin_ctrl_z_and_ctrl_c_work_in_a_shell(stage, line):
    with Terminal(
        stage, ["bash", "--norc", "-i"], env={"PS1": "prompt> ", "HISTFILE": "/dev/null"}
    ) as terminal:
        terminal.type(line.format(" ".join([*RUN, "--", *stage.program(programs.echo)])) + "\n")
        terminal.expect("ready")
        terminal.type("one\n")
        terminal.expect("got ONE")
        terminal.type("\x1a")
        terminal.expect("(?s)Stopped.*prompt> ")
        command = psutil.Process(stage.pid("a"))
        assert command.status() == "stopped"
        terminal.type("fg\n")
        until(lambda: command.status() == "sleeping")
        terminal.type("two\n")
        terminal.expect("got TWO")
        terminal.type("\x03")
        terminal.expect("(?s)KeyboardInterrupt.*prompt> ")
        terminal.type("echo status=$?\n")
        terminal.expect("status=0" if "cat" in line else "status=130")
        assert stage.newcomers() == [terminal.process.pid]


def test_in_the_background_it_stops_for_input_like_any_job(stage):
    with Terminal(stage, ["bash", "--norc", "-i"], env={"HISTFILE": "/dev/null"}) as terminal:
        terminal.type("set -b; " + " ".join([*RUN, "--", *stage.program(programs.echo)]) + " &\n")
        terminal.expect("Stopped")
        terminal.type("fg\n")
        until(lambda: psutil.Process(stage.pid("a")).status() == "sleeping")
        terminal.type("one\n")
        terminal.expect("got ONE")


def test_on_a_terminal_stop_shows_what_still_runs_and_the_time_left(stage):
    detach(stage, [common.counter, "a"])
    pid = stage.pid("a")
    with Terminal(stage, [*REAPER, "stop", "train", "--grace", "1h"]) as terminal:
        for _ in range(2):
            terminal.expect(rf"\rwaiting for 1 process, 59m\d\ds left: {pid} \(python[.\d]*\)\x1b\[K")
        terminal.type("\x03")
        terminal.expect("state files kept")
        assert terminal.process.wait() == 130 and alive(pid)


def test_leader_first_looks_through_run(stage):
    run = stage.start([*RUN, "--", *stage.program(common.saver, "a")])
    stage.pid("a")
    assert stage.reaper("stop", "--pid", run.pid, "--leader-first", "--grace", "20").returncode == 0
    assert stage.events("a") == ["TERM", "saved"]


def test_a_signal_to_the_whole_group_is_not_repeated_when_the_wrapper_dies_of_it(stage):
    run = stage.start([*RUN, "--", "sh", "-c", '"$@"; true', "sh", *stage.program(common.saver, "a", 0.6)])
    os.killpg(os.getpgid(stage.pid("a")), signal.SIGTERM)
    assert run.wait() == 143 and stage.events("a") == ["TERM", "saved"]


def test_a_stop_of_one_worker_leaves_run_in_charge_and_it_says_what_it_kills(stage):
    run = stage.start(
        [*RUN, "--grace", "0.5", "--", *stage.program(programs.saver_with_a_deaf_worker)],
        stderr=subprocess.PIPE,
        text=True,
    )
    assert stage.reaper("stop", "--pid", stage.pids("a worker")[1], "--grace", "0").returncode == 2
    run.terminate()
    assert f"not enough for {stage.pid('worker')}" in run.communicate()[1] and stage.events("a") == [
        "TERM",
        "saved",
    ]


def test_the_command_sees_the_callers_environment_and_needs_no_shebang(stage):
    (stage.folder / "script").write_text("echo $1 $LC_CTYPE")
    (stage.folder / "script").chmod(0o755)
    assert stage.reaper("run", stage.folder / "script", "word", under=["env", "-i"]).stdout == "word\n"


def test_a_detached_run_can_log_to_a_descriptor(stage):
    stage.run(
        ["sh", "-c", f"{shlex.join(RUN)} --detach --log /dev/fd/3 -- echo hello 3>log"], cwd=stage.folder
    )
    until(lambda: not stage.newcomers())
    assert (stage.folder / "log").read_text() == "hello\n"


def test_a_stopped_worker_that_outlives_the_command_does_not_keep_run_waiting(stage):
    run = stage.start([*RUN, "--grace", "0.1", "--", *stage.program(programs.leave_a_deaf_worker_when_told)])
    assert stage.reaper("stop", "--pid", stage.pid("a"), "--grace", "0").returncode == 2
    stage.tell("go")
    assert run.wait(20) == 0 and not alive(stage.pid("a"))


def test_the_terminal_is_restored_and_ctrl_z_cannot_freeze_a_save(stage):
    command = stage.program(programs.change_the_terminal_above_a_saver)
    with Terminal(stage, ["bash", "--norc", "-i"], env={"HISTFILE": "/dev/null"}) as terminal:
        terminal.type(" ".join([*RUN, "--grace", "2", "--", *command]) + "; stty -a\n")
        os.kill(psutil.Process(stage.pid("a")).parent().ppid(), signal.SIGTERM)
        terminal.expect("saving")
        terminal.type("\x1a")
        terminal.expect(" icanon iexten echo ")
    assert stage.events("a") == ["TERM", "saved"]


@pytest.mark.parametrize(
    ("script", "line"), [("exit 3", "exited with status 3"), ("kill -9 $$", "was ended by SIGKILL")]
)
def test_a_detached_run_logs_its_failure(stage, script, line):
    stage.reaper("run", "--detach", "--log", stage.folder / "log", "--", "sh", "-c", script)
    until(lambda: not stage.newcomers())
    assert (stage.folder / "log").read_text() == f"reaper run: the command {line}\n"
