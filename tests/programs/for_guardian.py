"""The programs of owner/test_guardian.py."""

import os
import signal
import time

import common
import kit
from kit import STAGE, child, daemon, idle, keep, ready, saves, subreaper, wait_for

RLIMIT_LOCKS = 10


def own(settings, command):
    """How each `*_owner` starts: with a scratch folder, and a job whose output goes to the owner."""
    import ast
    import subprocess

    import reaper

    owner = keep(reaper.Reaper(**ast.literal_eval(settings)))
    os.mkdir(owner.remove_after(f"{STAGE}/scratch"))
    return owner, keep(owner.spawn(command, start_new_session=True, stdout=subprocess.PIPE))


def release_a_child(owner):
    free = owner.spawn(["sleep", "100"])
    owner.release(free)
    ready("released", free.pid)


def idle_owner(settings, *command):
    own(settings, command)
    idle("owner")


def late_owner(settings, *command):
    """Reports once the job has had time to fill its pipe."""
    own(settings, command)
    wait_for("job")
    time.sleep(0.1)
    idle("owner")


def releasing_owner(settings, *command):
    owner, _ = own(settings, command)
    release_a_child(owner)
    idle("owner")


def many_sided_owner(settings, *command):
    """It also has a released child, an untracked one and a fork."""
    import subprocess

    owner, _ = own(settings, command)
    release_a_child(owner)
    ready("mpi", subprocess.Popen(["sleep", "100"]).pid)
    common.leave_child("fork")
    idle("owner")


def touching_owner(settings, *command):
    owner, _ = own(settings, command)
    ready("owner")
    while True:
        owner.touch()
        time.sleep(0.02)


def waking_owner(settings, *command):
    owner, _ = own(settings, command)
    wait_for("go")
    owner.spawn(["sleep", "100"])
    for _ in range(999):
        owner.touch()
        time.sleep(0.02)


def logging_owner(settings, *command):
    """Hands the job's output on to `cat`."""
    import subprocess

    _, job = own(settings, command)
    with open(f"{STAGE}/log", "w") as log:
        subprocess.Popen(["cat"], stdin=job.stdout, stdout=log)
    idle("owner")


def inner_path_owner(settings, *command):
    owner, _ = own(settings, command)
    owner.remove_after(f"{STAGE}/scratch/inner")
    idle("owner")


def saver_with_deaf_daemon():
    if daemon():
        common.deaf_idler("daemon")
    common.saver("job")


def print_for_ever():
    saves("job")
    ready("job")
    while True:
        os.write(1, b"x" * 5000)


def print_2000_lines_on_term():
    def handler(*_):
        for number in range(2000):
            print(number, flush=True)
        os._exit(0)

    signal.signal(signal.SIGTERM, handler)
    idle("job")


def flood_another_descriptor_on_term():
    def handler(*_):
        os.write(log, bytes(1 << 20))
        os._exit(0)

    log = os.dup(1)
    os.close(1)
    signal.signal(signal.SIGTERM, handler)
    idle("job")


def adopt(*command):
    subreaper()
    if child():
        os.setsid()
        os.execv(command[0], command)
    idle()


def spawn_into_a_bare_pipe(*command):
    import reaper

    _reader, writer = os.pipe()
    reaper.Reaper().spawn(command, stdout=writer)
    idle("owner")


def own_a_pool_and_children():
    import subprocess
    from concurrent.futures import ProcessPoolExecutor

    import reaper

    pool = reaper.Reaper().track(ProcessPoolExecutor(1))
    pool.submit(idle, "worker")
    reaper.Reaper(children=True)
    ready("child", subprocess.Popen(["sleep", "100"]).pid)
    idle("owner")


def leave_a_marked_daemon(mark):
    import resource

    resource.setrlimit(RLIMIT_LOCKS, (int(mark), resource.RLIM_INFINITY))
    common.leave_daemon("daemon")


def own_children_of_an_older_forkserver():
    import multiprocessing

    import reaper

    context = multiprocessing.get_context("forkserver")
    context.Process(target=idle, args=["older"]).start()
    wait_for("older")
    reaper.Reaper(children=True)
    context.Process(target=idle, args=["newer"]).start()
    idle("owner")


def adopt_the_guardian():
    import psutil
    import reaper

    subreaper()
    with reaper.Reaper() as owner:
        owner.spawn(["true"])
    assert psutil.Process().children() == []


if __name__ == "__main__":
    kit.main()
