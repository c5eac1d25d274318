"""The `tree` command, and what all commands share."""

import json
import re
import shlex

import for_tree as programs
import pytest
from reaper._cli import parser
from stage import REAPER, pids, until
from terminal import Terminal

pytestmark = pytest.mark.anywhere


@pytest.fixture
def job(stage):
    stage.start(programs.trainer, "x" * 200)
    return stage.pids("root wide " + " ".join(f"rank{rank} loader{rank}0 loader{rank}1" for rank in range(4)))


def test_workers_are_folded_and_columns_aligned(stage, job):
    header, *lines = stage.reaper("tree", stage.token).stdout.splitlines()
    start = header.index("COMMAND")
    drawn = [line[start:] for line in lines]
    assert drawn[:3] == [stage.token, "├─ 4x trainer --rank 0", "│  └─ 8x loader"] and len(drawn) == 4
    assert drawn[3].endswith(r"\x1b[31m" + "日" * 60)
    assert all(re.fullmatch(r" *\d+ [RS] +\d+s +[\d.]+[KMG] ", line[:start]) for line in lines)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_its_width_and_colour_unless_refused(stage, job, no_color):
    env = {"NO_COLOR": no_color, "TERM": "xterm"}
    with Terminal(stage, [*REAPER, "tree", "--pid", str(job[0])], columns=50, env=env) as terminal:
        screen = terminal.everything()
    last = re.sub(r"\x1b\[\d+m", "", screen).splitlines()[-1]
    assert (
        ("\x1b" in screen) != bool(no_color)
        and last.endswith("…")
        and len(last) + last.count("日") in (49, 50)
    )


def test_json_is_not_folded_and_no_match_exits_1(stage, job):
    assert pids(json.loads(stage.reaper("tree", "--json", "--pid", job[0]).stdout)["processes"]) == set(job)
    assert set(job) < pids(json.loads(stage.reaper("tree", "--json").stdout)["processes"])
    assert stage.reaper("tree", stage.token + "x").returncode == 1


def test_it_is_quiet_on_a_closed_pipe_and_plain_in_ascii(stage, job):
    result = stage.run(["bash", "-o", "pipefail", "-c", f"{shlex.join(REAPER)} tree | true"])
    assert (result.returncode, result.stderr) == (0, "")
    drawn = stage.reaper("tree", stage.token, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert drawn.isascii() and "|- 4x trainer" in drawn


@pytest.mark.parametrize("command", [[], ["sweep"], ["stop"], ["run"], ["tree"]])
def test_every_help_ends_with_examples(stage, command):
    result = stage.reaper(*command, "--help")
    examples = result.stdout.partition("\nexamples:\n")[2].splitlines()
    assert result.returncode == 0 and len(examples) > 2 and all("reaper " in line for line in examples)


def test_no_command_or_an_unknown_one_exits_3(stage):
    assert [stage.reaper(*words).returncode for words in ([], ["swep"], ["--version"])] == [3, 3, 0]


def test_values_are_read_as_people_spell_them():
    assert list(map(parser.duration, ["90", "1.5s", "10m", "2h", " 5 S", "250ms"])) == [
        90,
        1.5,
        600,
        7200,
        5,
        0.25,
    ]
    assert list(map(parser.signal, ["TERM", "sigterm", "15", "Int"])) == [15, 15, 15, 2]
    assert list(map(parser.size, ["500MiB", "2G", "1.5 gb"])) == [500 << 20, 2 << 30, 3 << 29]


def test_it_shows_a_pids_pipeline_and_not_its_own(stage):
    script = "sleep 100 | sleep 101 & echo $! >$STAGE/x; mv $STAGE/x $STAGE/a.pid; wait"
    stage.start(["sh", "-c", script], start_new_session=True)
    until(lambda: "sleep 100" in stage.reaper("tree", "--pid", stage.pid("a")).stdout)
    assert stage.reaper("stop", "--pid", stage.pid("a")).returncode == 0
    line = f"{shlex.join(REAPER)} tree {stage.token} | grep {stage.token}"
    assert stage.run(["sh", "-c", line]).stdout == ""
