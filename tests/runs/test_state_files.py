"""What state files prove, and what they only suggest."""

import os
import shlex
import shutil
import signal
import time

import common
import for_stop as programs
import pytest
from stage import REAPER, alive, living, next_pid_is, until


def stop(stage, name="a"):
    return stage.reaper("stop", name, "--state-dir", stage.folder)


def sleeper(stage):
    return stage.start(["sleep", "100"]).pid


@pytest.mark.parametrize(
    "line",
    ["HOST=node7.example", "HOSTNAME=3f2a9c1b77de", "HOSTNAME = node7", "HOST= node7", "HOSTNAME: node7"],
)
def test_another_hosts_state_stops_the_stop(stage, line):
    pid = sleeper(stage)
    (stage.folder / "a.pid").write_text(f"{pid}\n")
    (stage.folder / "a.env").write_text(f"{line}\n")
    result = stop(stage)
    assert result.returncode == 3 and "started on host" in result.stderr and alive(pid)


@pytest.mark.parametrize(
    ("host", "later", "code"),
    [("", 0, 0), ("", 60, 2), ("HOST=0.0.0.0", 60, 2), (f"HOST={os.uname().nodename}", 60, 0)],
    ids=["as old", "older", "any host", "this host"],
)
def test_on_shared_storage_a_pid_needs_a_host_or_the_files_age(stage, foreign_storage, host, later, code):
    pid, file = sleeper(stage), foreign_storage / "a.pid"
    file.write_text(f"{pid}\n"), file.with_suffix(".env").write_text(host)
    os.utime(file, (time.time() + later,) * 2)
    assert stage.reaper("stop", "a", "--state-dir", foreign_storage).returncode == code
    assert alive(pid) == file.exists() == bool(code)


def test_on_shared_storage_an_earlier_runs_env_file_hides_no_host_below_the_pid(stage, foreign_storage):
    pid, file = sleeper(stage), foreign_storage / "a.pid"
    file.write_text(f"{pid}\nHOSTNAME={os.uname().nodename}\n")
    file.with_suffix(".env").write_text("REAPER_FORMAT=1\nREAPER_PID=4000000\n")
    os.utime(file, (time.time() + 60,) * 2)
    assert stage.reaper("stop", "a", "--state-dir", foreign_storage).returncode == 0 and not alive(pid)


def test_on_shared_storage_a_pid_file_that_names_no_host_is_never_stale(stage, foreign_storage):
    (foreign_storage / "a.pid").write_text("4000000\n")
    stopped = stage.reaper("stop", "a", "--state-dir", foreign_storage)
    assert stopped.returncode == 0 and "another node" in stopped.stderr and "removed" not in stopped.stdout
    started = stage.reaper("run", "--name", "a", "--state-dir", foreign_storage, "--", "true")
    assert started.returncode == 125 and "another node" in started.stderr
    assert (foreign_storage / "a.pid").read_text() == "4000000\n"


@pytest.mark.parametrize(
    ("text", "stopped"),
    [
        ("{0}\n{1}\n", 2),
        ("{0} {1}", 2),
        ("{0}\n/var/lib/db\n1798910400\n{1}\n/tmp\nlocalhost\nready\n", 1),
        ('{{"pid": {0}, "port": {1}}}', 1),
    ],
)
def test_lists_details_and_json_are_read(stage, text, stopped):
    both = [sleeper(stage), sleeper(stage)]
    (stage.folder / "a.pid").write_text(text.format(*both))
    assert stop(stage).returncode == 0 and living(both) == both[stopped:]


def test_a_port_below_the_pid_is_no_pid(stage):
    stage.start(programs.listener)
    server, port = stage.pids("server port")
    next_pid_is(port)
    assert sleeper(stage) == port
    (stage.folder / "a.pid").write_text(f"{server}\n{port}\n")
    assert stop(stage).returncode == 0 and living([server, port]) == [port]


def test_a_group_that_is_shared_with_another_run_is_only_named(stage):
    other = shlex.join(stage.program(common.idler, "b"))
    script = f"true & echo $! >a.pid; wait; echo PGID=$$ >a.env; {other} &"
    stage.start(["bash", "-c", script], cwd=stage.folder, start_new_session=True).wait()
    other = stage.pid("b")
    assert f"{other} (python" in stop(stage).stderr and alive(other)


def test_the_likely_run_is_named_when_the_pid_has_gone(stage):
    """Under job control `setsid` forks, so `$!` names a process that goes at once."""
    script = f"set -m; setsid {shlex.join(stage.program(common.idler, 'real'))} & echo $! >a.pid; wait"
    stage.start(["bash", "-c", script], cwd=stage.folder).wait()
    real = stage.pid("real")
    (stage.folder / "real.pid").unlink()
    result = stop(stage)
    assert result.returncode == 2 and f"--pid {real}" in result.stderr and alive(real)


def test_run_leaves_a_users_env_file(stage):
    (stage.folder / "a.env").write_text("LR=3e-4\n")
    result = stage.reaper("run", "--name", "a", "--state-dir", stage.folder, "--", "true")
    assert result.returncode == 125 and "not reaper's to replace" in result.stderr
    assert (stage.folder / "a.env").read_text() == "LR=3e-4\n"


def test_a_killed_run_does_not_block_its_name_on_another_host(stage):
    def on(host):
        return ["unshare", "--uts", "sh", "-c", f'hostname {host}; exec "$@"', "sh"]

    words = ["run", "--name", "job", "--state-dir", str(stage.folder), "--"]
    first = stage.start([*on("node1"), *REAPER, *words, *stage.program(common.idler, "a")])
    stage.pid("a")
    until((stage.folder / "job.pid").exists)
    assert stage.reaper(*words, "true", under=on("node2")).returncode == 125
    first.send_signal(signal.SIGKILL)
    until(lambda: not stage.newcomers())
    assert stage.reaper(*words, "true", under=on("node2")).returncode == 0


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_a_run_in_a_tmux_that_another_run_started_is_its_own(stage):
    def run(name, script=""):
        script += shlex.join(stage.program(common.idler, f"{name}-job"))
        return [
            *REAPER,
            "run",
            f"--name={name}",
            f"--state-dir={stage.folder}",
            "--detach",
            "sh",
            "-c",
            script,
        ]

    tmux = ["tmux", "-S", str(stage.folder / "socket")]
    stage.run(run("setup", f"{shlex.join(tmux)} new -d sleep 100; "))
    setup = stage.pid("setup-job")
    stage.run([*tmux, "new-window", f"{shlex.join(run('other'))}; sleep 100"])
    other = stage.pid("other-job")
    assert stop(stage, "setup").returncode == 0 and living([setup, other]) == [other]
