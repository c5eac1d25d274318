"""The programs of sweep/test_processes.py. A child that must not match `become`s another program."""

import os

import common
import kit
from kit import TOKEN, become, child, comm, daemon, idle, subreaper, title, wait_for


def multiplexer_with_two_windows(*_):
    if child():
        become(common.idler, "other")
    common.leave_child("match")
    comm("tmux: server")
    idle("tmux")


def root_with_a_plain_and_a_named_child(*_):
    if child():
        become(common.idler, "plain")
    if child():
        common.leave_child("below")
        comm("keep-me")
        idle("kept")
    idle("root")


def root_with_a_titled_child(*_):
    if child():
        common.titled("child", "\x1b[2Jworker")
    idle("root")


def launcher_among_strays():
    for name, text in (("stray", "VLLM::EngineCore"), ("nohup", "vllm serve model"), ("ray", "ray::IDLE")):
        if daemon():
            common.titled(name, text)
    if child():
        common.titled("attached", "VLLM::EngineCore")
    idle()


def adopt_as_a_shell(*command):
    subreaper()
    os.execvp("sh", ["sh", "-c", '"$@"; :', "sh", *command])


def look_for_leftovers_as_pid_1():
    import reaper

    if child():
        common.titled("worker", "VLLM::EngineCore")
    wait_for("worker")
    assert os.getpid() == 1 and reaper.sweep(dry_run=True).selected == []


def job_step():
    if child():
        become(common.idler, "task", TOKEN)
    title("slurmstepd: [7.0]")
    comm("slurmstepd")
    idle("d")


def leave_a_daemon_with_no_environment():
    if daemon():
        become(common.idler, "a", TOKEN, env={})


def batch_script_with_an_orphan():
    comm("slurm_script")
    common.leave_daemon("loop")
    idle("script")


if __name__ == "__main__":
    kit.main()
