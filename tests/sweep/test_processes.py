"""Which processes `sweep` takes, and which it spares."""

import os
import re
import shlex
import shutil
import subprocess
import time

import common
import for_processes as programs
import psutil
import pytest
import reaper
from stage import AS_NOBODY, NOBODY, REAPER, alive, living, needs_root, pids, reasons, until
from sweeps import audit_lines, of_step

SWEEP = shlex.join([*REAPER, "sweep"])


def test_the_main_job(stage):
    stage.start(common.named, "comm", env={"COMM": stage.token})
    stage.start(common.deaf_idler, "argument", stage.token)
    stage.start(common.idler, "bystander")
    *victims, bystander = stage.pids("comm argument bystander")
    line = f"{SWEEP} {stage.token} --grace 0.2 | tee {stage.token}.log; echo alive"
    result = stage.run(["bash", "-c", line], cwd=stage.folder)
    status = f"[node-cleanup] {os.uname().nodename} procs=0 gpu_mem=n/a reaped=2 removed=0\n"
    assert result.stdout == status + "alive\n"
    assert sorted(int(line["pid"]) for line in audit_lines(result.stderr)) == sorted(victims)
    assert (stage.folder / f"{stage.token}.log").read_text() == status
    assert living([*victims, bystander]) == [bystander]


@pytest.mark.parametrize(
    "line",
    [
        "{sweep} | cat | tee {token}.log",
        "exec > >(tee {token}.log); {sweep}; sleep 0.1",
        "(echo $({sweep})) | tee {token}.log",
        "sh -c 'sleep 0.5; echo >{token}.fed' | {sweep} >{token}.log; test -e {token}.fed",
    ],
)
def test_its_whole_pipeline_lives(stage, line):
    line = line.format(sweep=f"{SWEEP} {stage.token}", token=stage.token)
    assert stage.run(["bash", "-o", "pipefail", "-c", line], cwd=stage.folder).returncode == 0
    assert "reaped=0" in (stage.folder / f"{stage.token}.log").read_text()


def test_sharing_an_output_pipe_protects_nobody(stage):
    victim = shlex.join(stage.program(common.idler, "a", stage.token))
    line = f"({victim} & until [ -e a.pid ]; do sleep 0.01; done; {SWEEP} {stage.token}) | cat"
    assert "reaped=1" in stage.run(["bash", "-c", line], cwd=stage.folder).stdout


def test_carriers_services_and_batch_scripts_are_spared(stage):
    stage.start(common.idler, "srun", "bash", "-c", f"python -m reaper sweep {stage.token}")
    stage.start(common.named, "batch", stage.token, env={"COMM": "slurm_script"})
    stage.start(common.titled, "master", f"ssh: /tmp/{stage.token} [mux]", env={"COMM": "ssh"})
    stage.start(programs.multiplexer_with_two_windows, stage.token)
    match, other, *spared = stage.pids("match other srun batch master tmux")
    result = stage.sweep(stage.token)
    assert (pids(result["selected"]), pids(result["spared"])) == ({match}, set(spared))
    assert living([match, other, *spared]) == [other, *spared]


def test_exclude_covers_a_subtree_and_a_match_takes_its_tree(stage):
    stage.start(programs.root_with_a_plain_and_a_named_child, stage.token)
    root, plain, *kept = stage.pids("root plain kept below")
    result = stage.sweep(stage.token, "--exclude", "keep-me", under=["sh", "-c", '"$@"; exit $?', "sh"])
    assert pids(result["selected"]) == {root, plain} and living([root, plain, *kept]) == kept
    assert reasons(result["selected"])[plain].startswith(f"child of {root}")


def test_older_than(stage):
    stage.start(common.idler, "a", stage.token)
    pid = stage.pid("a")
    assert reasons(stage.sweep(stage.token, "--older-than", "1h")["spared"]) == {
        pid: "younger than --older-than"
    }
    assert stage.sweep(stage.token, "--older-than", "0.01s")["reaped"] == 1


@needs_root
def test_only_the_callers_processes_count_unless_it_says_otherwise(stage):
    stage.start([*AS_NOBODY, *stage.program(common.idler, "theirs", stage.token)])
    stage.start(common.idler, "ours", stage.token)
    theirs, ours = stage.pids("theirs ours")
    for flags, expected in (
        ([], {ours}),
        (["--user", "nobody"], {theirs}),
        (["--all-users"], {theirs, ours}),
    ):
        assert pids(stage.sweep("-n", stage.token, *flags)["selected"]) == expected
    assert reaper.sweep(stage.token, user=NOBODY).reaped == 1 and living([theirs, ours]) == [ours]
    result = stage.sweep(
        stage.token, "--all-users", "--kill-wait", "1h", "--grace", "1h", under=AS_NOBODY, code=2
    )
    assert reasons(result["abandoned"]) == {ours: "no permission (user 0)"} and result["procs"] == 1


def test_a_loop_that_restarts_its_worker_is_named(stage):
    (stage.folder / "loop").write_text(
        f"while :; do {shlex.join(stage.program(common.idler, stage.token))}; done"
    )
    loop = stage.start(["sh", stage.folder / "loop"], stderr=subprocess.DEVNULL)
    stage.pid(stage.token)
    result = stage.sweep(stage.token, code=2)
    assert (
        result["procs"] == 1 and f"by {loop.pid} (sh)" in result["abandoned"][0]["reason"] and alive(loop.pid)
    )


def test_a_dry_run_draws_the_selection_with_reasons_and_touches_nothing(stage):
    stage.start(programs.root_with_a_titled_child, stage.token)
    root, child = stage.pids("root child")
    (stage.folder / "scratch").touch()
    result = stage.reaper("sweep", "--dry-run", stage.token, "--path", stage.folder / "scr*")
    lines = result.stdout.splitlines()
    assert re.fullmatch(rf"take +{root} .*  \(matches '{stage.token}'\)", lines[0])
    assert re.fullmatch(rf"take +{child} └─ \\x1b\[2Jworker  \(child of {root} .*\)", lines[1])
    assert lines[2] == f"remove {stage.folder}/scratch  (matches {stage.folder}/scr*)"
    assert lines[3].endswith("procs=2 gpu_mem=n/a reaped=0 removed=0 dry-run") and result.returncode == 0
    assert living([root, child]) == [root, child] and (stage.folder / "scratch").exists()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([""], "matches every process"),
        (["(x"], "not a valid regular expression"),
        (["--exclude", ".*"], "matches every process"),
        (["--path", "/tmp/*"], "names all of /tmp"),
        (["--path", "/tmp/a-1/", "/tmp/a-2/"], "glob in quotes"),
        (["--preset", "vlm"], "no preset 'vlm'"),
        (["--user", "no-such-user"], "no user"),
        (["--user", ""], "no user"),
        (["--job", ""], "not a Slurm job id"),
        (["--grace", "soon"], "not a duration"),
        (["--max-gpu-mem", "500"], "with its unit"),
        (["--gpu", "trainer"], "does not name GPUs"),
        (["--user", "root", "--all-users"], "not allowed with"),
        (["--dry"], "unrecognized"),
    ],
)
def test_bad_input_exits_3_with_nothing_signalled(stage, words, complaint):
    victim = stage.start(["sh", "-c", "sleep 100; :", stage.token])
    result = stage.reaper("sweep", stage.token, *words)
    assert (result.returncode, result.stdout) == (3, "") and complaint in result.stderr and alive(victim.pid)


@pytest.mark.parametrize("redirection", [">&- 2>&- <&-", "| true", ">/dev/full"])
def test_it_finishes_with_nowhere_to_write_and_no_environment(stage, redirection):
    stage.start(common.idler, "a", stage.token)
    pid = stage.pid("a")
    result = stage.run(["bash", "-o", "pipefail", "-c", f"env -i {SWEEP} -v {stage.token} {redirection}"])
    assert result.returncode == 0 and not alive(pid)


TITLES = {
    "vllm": [
        "/opt/env/bin/python3.12 /opt/env/bin/vllm serve model",
        "vllm serve model",
        "vllm-router --port 1",
        "python -u -m vllm.entrypoints.openai.api_server",
        "VLLM::EngineCore_DP1",
        "VLLM::DPCoordinator",
        "/usr/bin/vllm-rs serve",
    ],
    "sglang": [
        "sglang::scheduler_TP0",
        "sglang::tokenizer_worker:7",
        "sgl_diffusion::scheduler_0",
        "python3 -m sglang.launch_server",
    ],
    "torch": [
        "/env/bin/python /env/bin/torchrun train.py",
        "python -m torch.distributed.run x.py",
        "pt_data_worker",
        "/env/torch/bin/torch_shm_manager",
    ],
    "ray": [
        "ray::IDLE",
        "ray-dashboard-JobHead-0",
        "/env/ray/core/src/ray/raylet/raylet --x",
        "python -u /env/ray/dashboard/agent.py",
    ],
    "trtllm": [
        "trtllm-serve m",
        "/bin/bash /env/bin/trtllm-llmapi-launch python x.py",
        "python -m mpi4py.futures.server",
        "python3 -m tensorrt_llm.llmapi.mgmn_worker_node",
    ],
    "prime-rl": [
        "PRIME-RL::Trainer",
        "python -m prime_rl.orchestrator",
        "python src/prime_rl/trainer/train.py",
    ],
    None: [
        "vim vllm.py",
        "tail -f vllm.log",
        "/opt/vllm-env/bin/python /home/me/notebook.py",
        "python vllm.py",
        "python -m pip install vllm torchrun",
        "less /env/bin/torchrun",
        "python array.py",
        "grep -r ray:: .",
    ],
}


def test_presets_match_the_program_and_not_a_mention(stage):
    expected = {name: set() for name in TITLES}
    for name, titles in TITLES.items():
        for at, title in enumerate(titles):
            stage.start(common.titled, f"{name}{at}", title)
            expected[name].add(stage.pid(f"{name}{at}"))
    stage.start(common.named, "router", env={"COMM": "vllm::router"})
    stage.start(common.idler, "rank", env={"TORCHELASTIC_RUN_ID": "none"})
    expected["vllm"].add(stage.pid("router"))
    expected["torch"].add(stage.pid("rank"))
    del expected[None]
    for name, wanted in {**expected, "all": set().union(*expected.values())}.items():
        assert pids(reaper.sweep(presets=name, dry_run=True).selected) == wanted, name


@pytest.mark.parametrize("adopter", ["init", "subreaper"])
def test_a_bare_sweep_takes_workers_that_lost_their_launcher_and_names_the_rest(stage, adopter):
    under = stage.program(programs.adopt_as_a_shell)
    stage.start([*(under if adopter == "subreaper" else []), *stage.program(programs.launcher_among_strays)])
    stray, *others = stage.pids("stray nohup ray attached")
    result = stage.sweep("--dry-run")
    assert reasons(result["selected"]) == {stray: "a worker whose launcher has died"}
    assert (
        pids(result["spared"]) == set(others)
        and "--preset ray takes it" in reasons(result["spared"])[others[1]]
    )


def test_a_worker_of_a_launcher_that_is_pid_1_is_no_leftover(stage):
    stage.check(programs.look_for_leftovers_as_pid_1, under=["unshare", "--pid", "--fork", "--mount-proc"])


def start_orphans(stage, *jobs):
    for job in jobs:
        stage.start(common.leave_daemon, job, stage.token, env=of_step(job))
    return [stage.pid(job) for job in jobs]


def test_only_jobs_that_have_ended_are_taken(stage, squeue):
    orphans, now = start_orphans(stage, *range(1, 9)), int(time.time())
    rows = f'"1|RUNNING|5|N/A" "2|SUSPENDED|5|N/A" "3|PENDING|N/A|N/A" "4|COMPLETING|5|{now + 1000}"'
    squeue(
        f'test -n "$SQUEUE_STATES" || printf "%s\\n" {rows} "5|COMPLETING|5|{now}" "6|FAILED|5|{now}"',
        kill_wait=0,
    )
    env = {"SLURM_JOB_ID": "8", "SQUEUE_STATES": "FAILED"}
    for words in ([], [stage.token]):
        assert pids(stage.sweep("-n", *words, env=env)["selected"]) == set(orphans[4:7])
    assert pids(stage.sweep("-n", stage.token, "--exclusive", env=env)["selected"]) == set(orphans[:7])
    assert (
        pids(stage.sweep("--job", 1, env=env)["selected"]) == {orphans[0]} and living(orphans) == orphans[1:]
    )


@pytest.mark.parametrize(
    "script", ["echo 'cannot reach the controller' >&2; exit 1", "sleep 100", "echo nonsense"]
)
def test_doubt_about_a_job_spares_it_and_is_reported(stage, squeue, script):
    squeue(script)
    orphans = start_orphans(stage, 1, 2)
    stage.start(common.idler, "no-job", stage.token)
    outside = stage.pid("no-job")
    result = stage.reaper("sweep", stage.token)
    assert (
        result.returncode == 0
        and "cannot tell whether Slurm job 1" in result.stderr
        and "--exclusive takes it" in result.stderr
    )
    assert living([*orphans, outside]) == orphans and len(stage.events("squeue")) == 1


def test_a_node_with_no_suspect_never_asks_the_controller(stage, squeue):
    squeue("exit 1")
    stage.start(common.idler, "a", stage.token)
    stage.start(programs.job_step)
    _, task, _ = stage.pids("a task d")
    assert "job 7 is running here" in reasons(stage.sweep(stage.token)["spared"])[task]
    assert stage.sweep()["selected"] == [] and stage.events("squeue") == []


def test_a_process_with_no_trace_of_its_job_is_spared_while_an_older_job_lives(stage, squeue):
    stage.start(programs.leave_a_daemon_with_no_environment)
    pid = stage.pid("a")
    squeue("""case "$*" in *-w*) echo 'Invalid node name'; exit 1; esac; echo '9|RUNNING|5|N/A'""")
    assert pids(stage.sweep("-n", stage.token)["selected"]) == {pid}  # This is no compute node.
    stage.start(common.named, "slurmd", env={"COMM": "slurmd"})
    stage.pid("slurmd")
    assert "could be from live job 9" in reasons(stage.sweep(stage.token)["spared"])[pid]
    squeue("exit 1")
    assert "Slurm cannot be asked" in reasons(stage.sweep(stage.token)["spared"])[pid]
    squeue("echo '9|RUNNING|99999999999|N/A'")
    assert stage.sweep(stage.token)["reaped"] == 1


@pytest.mark.parametrize("name", ["job_12", "sEKNKTV3WPV500"])
def test_a_job_is_read_from_the_cgroup(stage, squeue, name):
    """The files are faked by mounts: these tests cannot make cgroups."""
    squeue("echo '12|RUNNING|5|N/A'")
    stage.start(common.titled, "a", stage.token)
    stage.start(common.titled, "stepd", "slurmstepd: [12.0]", env={"COMM": "slurmstepd"})
    pid, stepd = stage.pids("a stepd")
    (stage.folder / "cgroup").write_text(f"0::/system.slice/slurmstepd.scope/{name}/step_0/user/task_0\n")
    script = f'for pid in {pid} {stepd}; do mount --bind {stage.folder}/cgroup /proc/$pid/cgroup; done; "$@"'
    result = stage.sweep(stage.token, under=["unshare", "-m", "sh", "-ec", script, "sh"])
    assert "job 12 is running" in reasons(result["spared"])[pid]


def test_the_orphaned_subshell_of_an_ended_jobs_script_is_taken(stage, squeue):
    squeue("true")
    stage.start(programs.batch_script_with_an_orphan, env=of_step(3))
    loop, script = stage.pids("loop script")
    assert pids(stage.sweep("--job", 3)["selected"]) == {loop} and alive(script)


def test_a_worker_of_ray_or_of_a_program_that_embeds_python_is_no_leftover(stage):
    ray, embedded = (stage.program(common.titled, name, "VLLM::Worker_TP0") for name in ("ray", "embedded"))
    stage.start(["sh", "-c", 'printf raylet >/proc/self/comm; "$@"; :', "sh", *ray])
    stage.start(["bash", "-c", 'exec 7< <(sleep 100); "$@"; :', "bash", *embedded])
    stage.pids("ray embedded")
    assert stage.sweep("--dry-run")["selected"] == []


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_real_tmux_keeps_its_other_windows(stage):
    tmux = ["tmux", "-S", stage.folder / f"{stage.token}.socket", "-f", "/dev/null"]
    stage.run([*tmux, "new-session", "-d", *stage.program(common.idler, "match", stage.token)])
    stage.run([*tmux, "new-window", *stage.program(common.idler, "other")])
    match, other = stage.pids("match other")
    assert pids(stage.sweep(stage.token)["selected"]) == {match}
    assert until(lambda: stage.run([*tmux, "list-windows"]).stdout.count("\n") == 1) and alive(other)


@pytest.mark.parametrize(
    "words",
    [
        "--gpu 0 1",
        "--gpu=0, 1",
        "--gpu 0 , 1",
        "--job 7 8,9",
        "--preset vllm torch,ray",
        "--older-than 1h 30m",
        "--older-than 1 w",
        "--preset vllm --exclude=--port TOKEN",
        "--exclude TOKENa TOKENb --grace 5 TOKEN",
        "--preset vllm torch",
        "--exclude other TOKEN",
        "--user root TOKEN",
        "--path /tmp/TOKEN-* /tmp/TOKEN2-*",
        "TOKEN --grace 10 s",
        "TOKEN --older-than 2 hours",
        "TOKEN --exclude TOKENa TOKENb",
        "--exclude TOKENa TOKENb --preset vllm",
    ],
)
def test_a_second_value_of_an_option_is_no_pattern(stage, words):
    result = stage.reaper("sweep", "-n", *words.replace("TOKEN", stage.token).split())
    assert result.returncode == 3 and "would be a process pattern" in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        "--preset vllm TOKEN",
        "TOKEN --exclude other",
        "--grace 1 TOKEN",
        "--preset ray --exclude other -- TOKEN",
    ],
)
def test_a_pattern_may_follow_an_option(stage, words):
    victim = stage.start(common.idler, "a", stage.token)
    stage.pid("a")
    assert pids(stage.sweep("-n", *words.replace("TOKEN", stage.token).split())["selected"]) == {victim.pid}


def test_verbose_shows_the_command_lines_of_what_it_has_killed(stage):
    stage.start(
        ["bash", "-c", "sleep 8003 & echo $! > $STAGE/draft; mv $STAGE/draft $STAGE/a.pid; wait", stage.token]
    )
    child = stage.pid("a")
    until(lambda: psutil.Process(child).name() == "sleep")
    assert "sleep 8003  (child of" in stage.reaper("sweep", "-v", stage.token).stderr
