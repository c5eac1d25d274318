"""The `stop` command, on state files that people wrote."""

import json
import os
import shlex
import signal
import subprocess
import time

import common
import for_stop as programs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reaper import Process
from reaper._job import records
from reaper._runs import state_format
from reaper._runs.run_record import Run
from stage import NOBODY, REAPER, alive, living, needs_root, next_pid_is, until


@pytest.fixture
def state(stage):
    stage.env["ARTIFACT_ROOT"] = str(stage.folder)
    (stage.folder / "run_state").mkdir()
    return stage.folder / "run_state"


def record(state, pid, pgid=None, age=0):
    (state / "train.pid").write_text(f"{pid}\n")
    if pgid:
        (state / "train.env").write_text(f"RUN=x\nPGID={pgid}\n")
    os.utime(state / "train.pid", (time.time() - age,) * 2)


def test_it_waits_for_the_whole_tree_and_removes_the_state(stage, state):
    stage.start(programs.leader_with_a_saver_and_a_rank, start_new_session=True)
    members = stage.pids("leader slow rank")
    record(state, members[0], members[0])
    result = stage.reaper("stop", "train")
    assert result.returncode == 0 and result.stdout.startswith("train: stopped 3 processes in")
    assert stage.events("slow") == ["TERM", "saved"] and not living(members) and not list(state.iterdir())
    result = stage.reaper("stop", "train", "--json")
    assert (result.returncode, json.loads(result.stdout)["status"]) == (1, "no pid file")


def test_no_sigkill_unless_asked_and_one_term_however_often_it_is_run(stage, state):
    stage.start(common.counter, "a", start_new_session=True)
    record(state, stage.pid("a"))
    for _ in range(2):
        result = stage.reaper("stop", "train", env={"GRACE_SECONDS": "0.2"})
        assert result.returncode == 2 and f"{stage.pid('a')} (python" in result.stderr
    assert alive(stage.pid("a")) and (state / "train.pid").exists()
    (command,) = [line for line in result.stderr.splitlines() if "--force" in line]
    assert "1 by SIGKILL" in stage.run(shlex.split(command), env={"ARTIFACT_ROOT": ""}).stdout
    assert stage.events("a") == ["TERM"] and not alive(stage.pid("a")) and not list(state.iterdir())


def test_a_repeated_stop_finds_the_daemon_that_was_born_during_the_first(stage, state):
    stage.start(programs.leave_an_upload_on_term, start_new_session=True)
    record(state, stage.pid("a"))
    assert [stage.reaper("stop", "train", "--grace", "0.3").returncode for _ in range(2)] == [2, 2]
    assert alive(stage.pid("upload"))
    assert stage.reaper("stop", "train", "--grace", "0", "--force").returncode == 0 and not alive(
        stage.pid("upload")
    )


@pytest.mark.parametrize("recorded", [True, False])
def test_a_group_whose_leader_has_died_is_stopped(stage, state, recorded):
    leader = stage.start(common.leave_child, "worker", start_new_session=True)
    worker = stage.pid("worker")
    leader.wait()
    record(state, leader.pid, leader.pid if recorded else None)
    assert stage.reaper("stop", "train").returncode == 0 and not alive(worker)


def test_a_leaderless_group_that_is_younger_than_the_file_is_only_named(stage, state):
    leader = stage.start(common.leave_child, "worker", start_new_session=True)
    worker = stage.pid("worker")
    leader.wait()
    record(state, leader.pid, leader.pid, age=3600)
    result = stage.reaper("stop", "train", "--force")
    assert result.returncode == 2 and alive(worker) and (state / "train.pid").exists()
    assert stage.run(shlex.split(result.stderr.splitlines()[-2])).returncode == 0 and not alive(worker)


def test_an_earlier_stop_vouches_for_young_workers(stage, state):
    stage.start(programs.start_a_deaf_worker_when_told, start_new_session=True)
    record(state, stage.pid("leader"), age=time.time() - Process(stage.pid("leader")).start_time + 1.5)
    time.sleep(0.7), stage.tell("go"), stage.pid("late")
    assert stage.reaper("stop", "train", "--grace", "0.1").returncode == 2
    assert stage.reaper("stop", "train", "--grace", "0", "--force").returncode == 0 and not alive(
        stage.pid("late")
    )


def test_an_old_or_foreign_env_file_names_no_group(stage, state):
    stranger = stage.start(["sleep", "100"], start_new_session=True)
    record(state, 4_000_000, stranger.pid)
    assert stage.reaper("stop", "--pid-file", state / "train.pid").returncode == 0
    record(state, 4_000_000)
    os.utime(state / "train.env", (time.time() - 3600,) * 2)
    assert stage.reaper("stop", "train").returncode == 0 and alive(stranger.pid)


def test_a_recorded_group_that_the_pid_is_not_in_is_only_named(stage, state):
    run, other = (stage.start(["sleep", "100"], start_new_session=True).pid for _ in range(2))
    record(state, run, other)
    assert stage.reaper("stop", "train").returncode == 2 and living([run, other]) == [other]
    stage.start(programs.launcher_of_a_session, start_new_session=True)
    record(state, *stage.pids("run launcher"))
    assert stage.reaper("stop", "train").returncode == 0 and alive(stage.pid("launcher"))


def test_a_stranger_on_the_pid_lives_and_the_state_is_stale(stage, state):
    stranger = stage.start(["sleep", "100"], start_new_session=True)
    record(state, stranger.pid, stranger.pid, age=60)
    result = stage.reaper("stop", "train", "--force")
    assert result.returncode == 0 and "now belongs to another process" in result.stderr
    assert alive(stranger.pid) and not list(state.iterdir())


def test_it_never_signals_its_own_group(stage, state):
    run, other = stage.start(["sleep", "100"]), stage.start(["sleep", "100"])
    record(state, run.pid, os.getpgrp() or None)
    assert stage.reaper("stop", "train").returncode == 0 and living([run.pid, other.pid]) == [other.pid]


@pytest.mark.parametrize("recorded", ["$!", "$(cat one.pid)"])
def test_without_a_group_it_takes_tree_and_pipeline_and_names_the_rest(stage, state, recorded):
    one, two = (shlex.join(stage.program(common.saver, name)) for name in ("one", "two"))
    script = f"""{two} & {one} 2>&1 | tee one.log &
        until [ -e one.pid ]; do sleep 0.01; done; echo {recorded} >x; mv x run_state/train.pid; wait"""
    stage.start(["bash", "-c", '(eval "$0") | tee all.log', script], cwd=stage.folder, start_new_session=True)
    until((state / "train.pid").exists)
    result = stage.reaper("stop", "train")
    assert "stopped 2 processes" in result.stdout and f"{stage.pid('two')} (python" in result.stderr
    assert (stage.folder / "one.log").read_text() == "saving\nsaved\n" and stage.events("two") == []


def test_ctrl_c_ends_the_waiting_kills_nothing_and_keeps_the_state(stage, state):
    stage.start(common.counter, "a", start_new_session=True)
    record(state, stage.pid("a"))
    stop = stage.start([*REAPER, "stop", "train", "--force"], stderr=subprocess.PIPE, text=True)
    assert stop.stderr.readline().startswith("waiting for 1 process, 9m5")
    stop.send_signal(signal.SIGINT)
    assert stop.wait() == 130 and alive(stage.pid("a")) and (state / "train.pid").exists()


def test_pid_pid_file_and_signal(stage):
    first, second = stage.start(["sleep", "100"]), stage.start(["sleep", "100"])
    assert stage.reaper("stop", "--pid", first.pid, "--signal", "sigint").returncode == 0
    (stage.folder / "app.pid").write_text(str(second.pid))
    (stage.folder / "app.env").write_text("SETTING=precious")
    assert stage.reaper("stop", "--pid-file", stage.folder / "app.pid").returncode == 0
    assert (first.wait(), second.wait()) == (-signal.SIGINT, -signal.SIGTERM)
    assert [path.name for path in stage.folder.glob("app.*")] == ["app.env"]


@pytest.mark.parametrize("content", [b"", b"\n\n", b"# nothing yet\r\n", b"\xef\xbb\xbf"])
def test_an_empty_pid_file_is_stale_state(stage, state, content):
    (state / "train.pid").write_bytes(content)
    assert "stale state removed" in stage.reaper("stop", "train").stdout and not list(state.iterdir())


@pytest.mark.parametrize(
    ("pid", "env", "complaint"),
    [
        *((text, "", "not a pid") for text in ("garbage", "0", "1", "-1", "-{pid}", "{pid} x", "9" * 30)),
        ("$(touch {state}/executed)", "", "not a pid"),
        ("{pid}" + " " * 70_000, "", "larger than"),
        ("{pid}\0", "", "not plain text"),
        ("{pid}", "PGID=1", "not a process group"),
        ("{pid}", "PGID=$(touch {state}/executed)", "not a process group"),
        ("{pid}", "A=b\nPGID {pid}", "write PGID=NUMBER"),
        ("{pid}", "garbage", "expected KEY=VALUE"),
        ("{pid}", "REAPER_HOST=node7", "started on host node7"),
        ("{pid}", "export HOSTNAME=gpu-17", "started on host gpu-17"),
        ("{pid}", "REAPER_PID_NAMESPACE='pid:[1]'", "another container"),
        ("{pid}", "REAPER_FORMAT=2", "newer reaper"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_state_exits_3_with_nothing_signalled_or_deleted(stage, state, pid, env, complaint):
    run = stage.start(["sleep", "100"])
    (state / "train.pid").write_text(pid.format(pid=run.pid, state=state))
    (state / "train.env").write_text(env.format(pid=run.pid, state=state))
    result = stage.reaper("stop", "train", "--force")
    assert result.returncode == 3 and complaint in result.stderr
    assert alive(run.pid) and sorted(os.listdir(state)) == ["train.env", "train.pid"]


PLANTED = {
    "belongs to user": lambda path: os.chown(path, NOBODY, NOBODY),
    "any user can write": lambda path: path.chmod(0o666),
    "any user can replace": lambda path: path.parent.chmod(0o777),
    "not a regular file": lambda path: (path.unlink(), os.mkfifo(path, 0o600)),
}


@needs_root
@pytest.mark.parametrize("complaint", PLANTED)
def test_a_file_that_another_user_could_have_planted_is_refused(stage, state, complaint):
    run = stage.start(["sleep", "100"])
    record(state, run.pid)
    PLANTED[complaint](state / "train.pid")
    result = stage.reaper("stop", "train")
    assert result.returncode == 3 and complaint in result.stderr and alive(run.pid)


@pytest.mark.parametrize(
    "words",
    [["../train"], [""], [], ["train", "--pid", "5"], ["--pid", "1"], ["--pid", "-1"], ["--pid", "self"]],
)
def test_bad_usage_exits_3(stage, words):
    result = stage.reaper("stop", *(str(os.getpid()) if word == "self" else word for word in words))
    assert result.returncode == 3 and "error: " in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("situation", ["running", "recycled", "rebooted"])
def test_state_in_format_1_is_read(stage, state, situation):
    """The text below is what released versions wrote. It must go on being read."""
    run = stage.start(["sleep", "100"], start_new_session=True)
    with open(f"/proc/{run.pid}/stat") as stat:
        start = stat.read().split()[21]
    boot, namespace = records.place()
    (state / "train.pid").write_text(f"{run.pid}\n")
    (state / "train.env").write_text(
        f"PGID={run.pid}\nREAPER_PID={run.pid}\nREAPER_START={start}\nREAPER_MARK=5061036772981663907\n"
        f"REAPER_FORMAT=1\nREAPER_HOST='{os.uname().nodename}'\n"
        f"REAPER_BOOT_ID={'0' if situation == 'rebooted' else boot}\n"
        f"REAPER_PID_NAMESPACE='{namespace}'\nREAPER_SUPERVISOR=5:1\n"
    )
    if situation == "recycled":
        run.kill(), run.wait(), time.sleep(0.02), next_pid_is(run.pid)
        assert stage.start(["sleep", "100"], start_new_session=True).pid == run.pid
    assert stage.reaper("stop", "train").returncode == 0 and not list(state.iterdir())
    assert alive(run.pid) == (situation != "running")


SPELLINGS = ["{}", "{}\r\n", "\ufeff{}\n", "\n\n  {}  \n\n", "# run\n{} # it\n", "# a\r{}\r", "{}\u00a0\n"]


@pytest.mark.anywhere
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_people_write_them_read_like_clean_ones(spelling):
    for line in ("42", '"42"', "'42'", "PID=42", "export pid='42'"):
        assert state_format.parse_pid_file(spelling.format(line).encode()) == ([42], {})
    for line in (
        "PGID=42",
        "export PGID='42'",
        'PGID = " 42"',
        'declare -x PGID="42"',
        "PGID=7\nPGID=   42;",
        'A="b c" PGID=42',
        'A=; PGID=42\nB="\nPGID=7"',
    ):
        content = spelling.format(f"set -a\nCMD='python x.py PGID=3\n  --lr 1'\n{line}").encode()
        variables = state_format.parse_env(content + b"\nNOTE=caf\xe9 was pgid=7 host=db")
        assert variables["PGID"] == "42" and "HOST" not in variables


WORDS = st.sampled_from(
    ["PGID", "PID", "REAPER_MARK", "REAPER_SUPERVISOR", "export ", *"=\"'#;:\n\r -+0127²"]
)


@pytest.mark.anywhere
@given(st.binary(max_size=60) | st.lists(WORDS, max_size=14).map(lambda words: "".join(words).encode()))
def test_any_content_is_a_usable_value_or_a_clear_error(content):
    readers = (
        lambda text: state_format.parse_pid_file(text)[0],
        lambda text: [Run([42], 0, {}, state_format.parse_env(text)).pgid or 2],
    )
    for read in readers:
        try:
            values = read(content)
        except ValueError as error:
            assert type(error) is ValueError and "int()" not in str(error)
        else:
            assert all(1 < value <= 1 << 22 for value in values)


def test_a_session_member_under_an_orphan_that_left_the_session_is_stopped(stage, state):
    stage.start(programs.leader_with_a_worker_under_an_outsider, start_new_session=True)
    leader, worker, outsider = stage.pids("leader worker outsider")
    record(state, leader)
    assert stage.reaper("stop", "train").returncode == 0 and living([leader, worker, outsider]) == [outsider]


@pytest.mark.parametrize(("name", "code", "hint"), [("70", 1, "--pid 70"), ("/run/a.pid", 3, "--pid-file")])
def test_a_pid_or_a_path_in_place_of_a_name_gets_a_hint(stage, state, name, code, hint):
    result = stage.reaper("stop", name)
    assert result.returncode == code and hint in result.stderr
