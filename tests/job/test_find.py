"""`find`, `descendants` and `Process`."""

import os
import subprocess
import sys
import threading
import time

import common
import for_find as programs
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reaper import Process, descendants, find, reap
from stage import PROGRAMS, Stage, alive, pids, until

pytestmark = pytest.mark.anywhere


def test_process_agrees_with_psutil(stage):
    stage.start(common.idler, "a", "two words", "", "last", start_new_session=True)
    ours, theirs = Process(stage.pid("a")), psutil.Process(stage.pid("a"))
    assert (ours.ppid, ours.pgid, ours.sid, ours.uid) == (os.getpid(), ours.pid, ours.pid, os.geteuid())
    assert (ours.comm, list(ours.cmdline)) == (theirs.name(), theirs.cmdline())
    assert ours.start_time == pytest.approx(theirs.create_time(), abs=1.1)
    assert ours.rss == pytest.approx(theirs.memory_info().rss, rel=0.3)
    assert ours.state in "RS" and ours.is_alive() and {ours} == {Process(ours.pid)}


def test_matches_comm_or_command_line_in_any_case(stage):
    stage.start(common.named, "comm", env={"COMM": stage.token})
    stage.start(common.idler, "argument", f"--model={stage.token}")
    stage.start(common.titled, "capitals", f"{stage.token.upper()}::EngineCore")
    stage.start(common.idler, "bystander")
    *wanted, _ = stage.pids("comm argument capitals bystander")
    assert [process.pid for process in find(stage.token)] == sorted(wanted)
    assert pids(find(stage.token.upper())) == {wanted[2]}
    assert pids(find(rf"{stage.token}\S+core")) == {wanted[2]}
    assert pids(find(f"^{stage.token}$", f"={stage.token}")) == set(wanted[:2])


def test_the_executables_folder_is_seen_only_by_a_pattern_with_a_slash(stage):
    folder = stage.folder / f"{stage.token}-env" / "bin"
    folder.mkdir(parents=True)
    (folder / "sh").symlink_to("/bin/sh")
    (folder / "jupyter").write_text("read line")
    process = stage.start([folder / "sh", folder / "jupyter"], stdin=subprocess.PIPE)
    assert until(lambda: pids(find(f"{stage.token}-env/"))) == {process.pid}
    assert find(stage.token) == []


def test_never_lists_the_caller_or_its_ancestors(stage):
    stage.check(programs.look_for_own_lineage, stage.token, under=["sh", "-c", '"$@"; exit $?', stage.token])


@given(
    name=st.binary(min_size=1, max_size=20).filter(lambda name: b"\0" not in name),
    arguments=st.lists(st.binary(max_size=30).map(lambda word: word.replace(b"\0", b")")), max_size=4),
)
@settings(max_examples=40)
def test_any_bytes_in_comm_and_arguments_are_read_back(name, arguments):
    script = 'printf %s "$0" >/proc/self/comm; echo; read line'
    command = [b"sh", b"-c", script.encode(), name, *arguments, b"end"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        (process,) = [each for each in find(r"(?s)read line.*end$") if each.pid == child.pid]
        assert os.fsencode(process.comm) == name[:15]
        assert list(map(os.fsencode, process.cmdline)) == command
        assert process.ppid == os.getpid()


def test_huge_padded_and_empty_command_lines(stage):
    stage.start(common.idler, "huge", *["x" * 100_000] * 10, stage.token)
    stage.start(common.titled, "padded", stage.token, "y" * 500)
    stage.start(common.titled, "empty", "", env={"COMM": stage.token})
    huge, padded, empty = stage.pids("huge padded empty")
    found = {process.pid: process.cmdline for process in find(f"{stage.token}$")}
    assert (len(found[huge]), found[padded], found[empty]) == (15, (stage.token,), ())


def test_a_process_whose_main_thread_has_exited_is_alive(stage):
    stage.start(programs.end_the_main_thread, stage.token)
    pid = stage.pid("a")
    until(lambda: Process(pid).state == "Z")
    assert pids(find(stage.token)) == {pid}
    assert pids(reap(pid, grace=0.05).forced) == {pid} and not alive(pid)


def test_a_zombie_is_dead(stage):
    stage.start(programs.parent_of_a_zombie)
    zombie, parent = stage.pids("zombie parent")
    until(lambda: not alive(zombie))
    assert find(stage.token) == descendants(parent) == [] and not Process(zombie).is_alive()
    report = reap(zombie, grace=1000)
    assert report.ok and not report.graceful


@pytest.mark.parametrize(
    "pattern", ["", " ", "/", "-", ".", ".*", ".+", "a|", "x*", "^", r"\w", "[a-z]+", "(?:)"]
)
def test_a_pattern_that_matches_everything_is_refused(pattern):
    with pytest.raises(ValueError, match="matches every process"):
        find("harmless", pattern)


@pytest.mark.parametrize(
    ("patterns", "complaint"),
    [
        (["fine", "(open"], r"'\(open' is not a valid regular expression: unclosed group"),
        (["a(?!b)"], "look-around"),
        (["x" * 4097], "too long"),
        ([f"p{number}" for number in range(257)], "too many"),
        (["(a{1000}){1000}"], "too complex"),
    ],
)
def test_a_bad_pattern_is_named(patterns, complaint):
    with pytest.raises(ValueError, match=complaint):
        find(*patterns)


@given(shape=st.recursive(st.just([]), lambda subtrees: st.lists(subtrees, max_size=4), max_leaves=12))
@settings(max_examples=20)
def test_random_trees_agree_with_psutil(tmp_path_factory, shape):
    stage = Stage(tmp_path_factory.mktemp("tree"))
    try:
        stage.start(programs.tree, shape, env={"PYTHONWARNINGS": "ignore"})
        root = stage.pid("root")
        expected = {process.pid for process in psutil.Process(root).children(recursive=True)}
        found = [process.pid for process in descendants(root)]
        assert sorted(found) == sorted(expected) and len(found) == str(shape).count("[") - 1
        assert all(Process(pid).ppid in (root, *found[:at]) for at, pid in enumerate(found))
        assert pids(reap(root).graceful) == {root, *expected}
    finally:
        stage.clear()


def test_the_gil_is_released_while_waiting(stage):
    stage.start(common.counter, "a")
    reaping = threading.Thread(target=reap, args=[stage.pid("a")], kwargs={"grace": 60})
    reaping.start()
    until(lambda: stage.events("a"))
    time.sleep(0.01)
    os.kill(stage.pid("a"), 9)
    reaping.join()
    assert stage.events("a") == ["TERM"]


def test_importing_starts_nothing_and_loads_little():
    subprocess.run([sys.executable, PROGRAMS / "import_reaper.py"], check=True)


def test_another_system_is_told_that_reaper_needs_linux(stage):
    result = stage.run(programs.import_on_another_system)
    assert "reaper needs Linux" in result.stderr
