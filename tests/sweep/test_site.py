"""What an administrator relies on: the audit trail, --check, --port and --whole-user."""

import os
import pwd
import socket
import subprocess
from pathlib import Path

import common
import for_paths
import for_processes
import for_proof as programs
import pytest
from stage import AS_NOBODY, NOBODY, REAPER, alive, living, needs_fuse, needs_root, pids, reasons
from sweeps import audit_lines, of_step

USER = pwd.getpwuid(os.geteuid()).pw_name


def test_each_process_and_path_gets_a_line_that_stands_by_itself(stage):
    command = stage.program(common.idler, "a", stage.token, "--lr", "3")
    victim = stage.start(command, env=of_step(7))
    stage.pid("a")
    (path := stage.folder / "scratch file").touch()
    result = stage.reaper("sweep", stage.token, "--job", 7, "--exclusive", "--path", path)
    process, removal = audit_lines(result.stderr)
    shared = {"host": os.uname().nodename, "sweep": process["sweep"], "for_job": "7", "user": USER}
    assert removal == shared | {"did": "removed", "path": str(path), "reason": f"matches {path}"}
    assert process.pop("living_parent").startswith(f"{os.getpid()} (")
    assert process == shared | {
        "did": "ending",
        "pid": str(victim.pid),
        "job": "7",
        "reason": f"matches '{stage.token}'",
        "command": " ".join(command),
    }


def test_json_has_the_user_the_job_and_the_command_line(stage):
    command = stage.program(common.idler, "a", stage.token)
    stage.start(command, env=of_step(7))
    pid = stage.pid("a")
    (entry,) = stage.sweep(stage.token, "--exclusive")["selected"]
    assert entry.keys() == {"name", "pid", "reason", "user", "job", "cmdline"}
    assert (entry["pid"], entry["user"], entry["job"], entry["cmdline"]) == (pid, USER, 7, command)


def test_quiet_leaves_only_the_status_line(stage):
    stage.start(common.idler, "a", stage.token)
    stage.pid("a")
    result = stage.reaper("sweep", "-q", stage.token)
    assert result.stderr == "" and result.stdout.endswith(" reaped=1 removed=0\n")


@pytest.mark.parametrize(
    "text", ['" user=alice x="', "\n2030 ending pid=1", "\x1b[2J\r\u2028", '\\" pid=1 \\', "\udcff"]
)
def test_a_users_text_forges_no_line_and_no_field(stage, text):
    victim = stage.start(common.idler, "a", stage.token, text)
    stage.pid("a")
    (stage.folder / f"scratch{text}").touch()
    log = stage.reaper("sweep", stage.token, "--path", stage.folder / "scratch*").stderr
    process, removal = audit_lines(log)
    assert len(log.splitlines()) == 2 and log.replace("\n", "").isprintable()
    assert (process["pid"], process["user"], removal["user"]) == (str(victim.pid), USER, USER)
    assert "x" not in process and removal.keys() == {"host", "sweep", "did", "path", "user", "reason"}


def test_the_lines_of_sweeps_that_run_at_once_stay_whole(stage):
    stage.start(programs.many_with_long_commands, stage.token, 120)
    stage.pid("parent")
    reading, writing = os.pipe()
    for number in range(4):
        stage.start([*REAPER, "sweep", f"{stage.token}-{number}-"], stdout=subprocess.DEVNULL, stderr=writing)
    os.close(writing)
    with open(reading) as pipe:
        log = pipe.read()
    lines = audit_lines(log)
    assert len({line["pid"] for line in lines}) == len(log.splitlines()) == 120
    assert all(line["command"].endswith("é...") for line in lines)


def test_check_touches_nothing_and_fails_for_whatever_would_go(stage):
    clean = stage.reaper("sweep", "--check", stage.token)
    assert (clean.returncode, clean.stderr) == (0, "") and clean.stdout.endswith("removed=0 check\n")
    stage.start(common.idler, "a", stage.token)
    pid = stage.pid("a")
    (path := stage.folder / "scratch").touch()
    for words, line in (([stage.token], f"take   {pid} "), (["--path", path], f"remove {path} ")):
        result = stage.reaper("sweep", "--check", *words)
        assert result.returncode == 2 and result.stdout.startswith(line) and audit_lines(result.stderr) == []
    assert alive(pid) and path.exists()


@needs_fuse
def test_check_says_where_a_process_is_stuck_even_if_it_cannot_be_judged(stage):
    (pid,), _ = stage.wedge(1, stage.token)
    for words, verdict in (([], "selected"), (["--exclude", "other"], "unjudged")):
        assert (
            "in the kernel: state D"
            in reasons(stage.sweep("--check", stage.token, *words, code=2)[verdict])[pid]
        )


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_port_takes_every_holder_of_the_listener_and_no_client(stage, address):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        socket.create_server((address, 0), family=family).close()
    except OSError:
        pytest.skip(f"needs the address {address}")
    stage.start(programs.listen, "server", address, 8123)
    stage.start(programs.listen, "other", address, 8124)
    *holders, other = stage.pids("server server-fork other")
    stage.start(programs.connect, "client", address, 8123)
    client = stage.pid("client")
    assert pids(stage.sweep("--check", "--port", 8123, code=2)["selected"]) == set(holders)
    assert reasons(stage.sweep("--port", "8123,8125")["selected"]) == dict.fromkeys(
        holders, "listens on port 8123"
    )
    assert living([*holders, other, client]) == [other, client]
    socket.create_server((address, 8123), family=family).close()


@needs_root
def test_a_port_that_another_user_holds_is_not_called_free(stage):
    stage.start([*AS_NOBODY, *stage.program(programs.listen, "theirs", "127.0.0.1", 8123)])
    stage.start(programs.listen, "roots", "127.0.0.1", 8124)
    theirs, roots = stage.pids("theirs theirs-fork"), stage.pids("roots roots-fork")
    result = stage.sweep("--port", 8123, "--kill-wait", "0", code=2)
    assert f"--user {NOBODY} takes it" in reasons(result["spared"])[theirs[0]]
    unseen = stage.sweep("--port", 8124, "--kill-wait", "0", under=AS_NOBODY, code=2)
    assert unseen["errors"][0]["name"] == "port 8124" and living(theirs + roots) == theirs + roots
    assert stage.sweep("--port", 8123, "--all-users")["reaped"] == 2


@pytest.mark.parametrize("port", ["0", "65536", "", "http", "8000-8010", "localhost:80"])
def test_what_is_no_port_is_refused(stage, port):
    result = stage.reaper("sweep", "-n", "--port", port)
    assert result.returncode == 3 and "is not a TCP port" in result.stderr


@needs_root
class TestWholeUser:
    @pytest.fixture(autouse=True)
    def user_with_a_process_and_a_file(self, stage, litter):
        stage.start([*AS_NOBODY, *stage.program(common.leave_daemon, "stray")]).wait()
        self.stage, self.stray = stage, stage.pid("stray")
        self.file, self.roots_file = (Path(f"/dev/shm/{stage.token}{end}") for end in ("", "-root"))
        litter(self.file, self.roots_file)
        os.chown(self.file, NOBODY, NOBODY)

    def sweep(self, *words, env=None):
        env = {"SLURMD_NODENAME": "n1"} if env is None else env
        return self.stage.reaper("sweep", "--whole-user", "--user", NOBODY, *words, env=env)

    def refusal(self, *words, **options):
        result = self.sweep(*words, **options)
        assert result.returncode == 0 and alive(self.stray) and self.file.exists()
        return result.stderr + result.stdout

    def test_the_epilog_of_the_last_job_takes_all_of_that_users_and_no_more(self, stage, squeue):
        squeue("echo '7|COMPLETING|5|9'; echo '8|PENDING|N/A|N/A'; echo '6|FAILED|5|9'")
        stage.start(common.leave_daemon, "roots").wait()
        result = self.sweep("--job", 7, env=of_step(7, SLURM_SCRIPT_CONTEXT="epilog_slurmd"))
        assert "reaped=1 removed=1\n" in result.stdout and not alive(self.stray) and not self.file.exists()
        assert alive(stage.pid("roots")) and self.roots_file.exists()

        (stage.folder / "squeue.events").unlink()
        assert "reaped=0 removed=0\n" in self.sweep().stdout and stage.events("squeue") == []

    @pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED", "CONFIGURING"])
    def test_a_live_job_refuses_it(self, squeue, state):
        squeue(f"echo '8|{state}|5|N/A'")
        said = self.refusal("--exclusive")
        assert f"job 8 is {state.lower()} here" in said and "unjudged" not in said

    def test_so_does_a_step_that_the_controller_has_forgotten(self, stage, squeue):
        squeue("true")
        stage.start([*AS_NOBODY, *stage.program(for_processes.job_step)])
        stage.pids("task d")
        assert "job 7 is running here" in self.refusal()

    @pytest.mark.parametrize(
        "script", ["exit 1", "echo nonsense", """case "$*" in *-w*) echo 'Invalid node name'; exit 1; esac"""]
    )
    def test_so_does_any_doubt(self, squeue, script):
        squeue(script)
        assert "unjudged=1" in self.refusal()

    def test_so_does_a_job_on_another_node_that_this_host_serves_as(self, stage, squeue):
        squeue("""case "$*" in *n1,n2*) echo '8|RUNNING|5|N/A'; esac""")
        stage.start(common.named, "slurmd", "-N", "n2", env={"COMM": "slurmd"})
        stage.pid("slurmd")
        assert "job 8 is running here" in self.refusal()

    def test_a_refusal_stands_though_the_job_ends_while_provable_leftovers_go(self, stage, squeue):
        squeue(f"test $(wc -l <{stage.folder}/squeue.events) != 1 || echo '8|RUNNING|5|N/A'")
        stage.start([*AS_NOBODY, *stage.program(for_paths.leave_a_worker_that_holds)])
        worker = stage.pid("a")
        assert "job 8 is running here" in self.refusal() and not alive(worker)

    def test_so_does_a_node_that_runs_no_jobs(self, squeue):
        squeue("true")
        assert "not one of Slurm's compute nodes" in self.refusal(env={})

    @pytest.mark.parametrize(
        ("users", "why"),
        [('"nobody"', "exempt this"), (NOBODY, "exempt this"), ('"nobdoy"', "no user 'nobdoy'")],
    )
    def test_so_do_the_settings(self, squeue, settings, users, why):
        squeue("true")
        settings(f"exempt_users = [{users}]")
        assert why in self.refusal()


@needs_root
@needs_fuse
def test_whole_user_does_not_wait_for_a_hung_mount_among_the_files(stage, squeue):
    squeue("true")
    _, hung = stage.wedge(0, "none", "--hang")
    words = ["--whole-user", "--user", str(NOBODY)]
    said = stage.check(programs.sweep_beside_a_mount, hung, *words, under=["unshare", "-m"], env=of_step(7))
    assert said.endswith("reaped=0 removed=0\n")


def test_whole_user_never_takes_root(stage, squeue):
    squeue("true")
    stage.start(common.leave_daemon, "a")
    stage.pid("a")
    result = stage.reaper("sweep", "-n", "--whole-user", "--user", "0", env=of_step(7))
    assert "procs=0" in result.stdout and "root or a system account" in result.stderr


@pytest.mark.parametrize("words", ["", "--all-users", "--user 1000 --preset all", "--user 1000 --port 80"])
def test_whole_user_needs_one_user_and_no_other_selector(stage, words):
    result = stage.reaper("sweep", "-n", "--whole-user", *words.split())
    assert result.returncode == 3 and "--whole-user needs --user" in result.stderr
