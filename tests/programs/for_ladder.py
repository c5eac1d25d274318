"""The programs of job/test_ladder.py."""

import os
import signal
import time

import common
import kit
from kit import TOKEN, child, comm, counts, deaf, event, idle, keep, ready, refuse, wait_for


def launcher_with_deaf_child():
    if child():
        os.setsid()
        common.deaf_idler("deaf")
    idle("launcher")


def leader_with_orphan(leads):
    if leads == "session":
        os.setsid()
    else:
        os.setpgid(0, 0)
    if child():
        common.leave_child("orphan")
        os._exit(0)
    os.wait()
    idle("root")


def leave_daemon_on_term():
    def handler(*_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        common.leave_daemon("daemon")
        wait_for("daemon")
        os._exit(0)

    signal.signal(signal.SIGTERM, handler)
    idle("root")


def upload_on_term():
    def handler(*_):
        if child():
            counts("upload")
            time.sleep(0.6)
            event("upload", "done")
        os._exit(0)

    signal.signal(signal.SIGTERM, handler)
    idle("root")


def leader_with_saving_worker():
    os.setsid()
    if child():
        common.saver("worker", 0.5)
    idle("root")


def trainer():
    """It needs its worker in order to save."""
    worker = os.fork()
    if not worker:
        idle("worker")

    def handler(*_):
        time.sleep(0.3)
        event("trainer", "saved" if os.waitpid(worker, os.WNOHANG) == (0, 0) else "lost its worker")
        os._exit(0)

    signal.signal(signal.SIGTERM, handler)
    idle("trainer")


def read_each_other():
    one, two = os.pipe(), os.pipe()
    name, stdin, stdout = ("b", one[0], two[1]) if child() else ("a", two[0], one[1])
    os.dup2(stdin, 0)
    os.dup2(stdout, 1)
    idle(name)


def shell_on_a_terminal(*command):
    import pty

    shell, _ = pty.fork()
    if not shell:
        os.execvp("bash", ["bash", "-c", '"$@"; true', "wrapper", *command])
    ready("shell", shell)
    idle()


def deaf_with_shared_memory():
    from multiprocessing.shared_memory import SharedMemory

    deaf()
    keep(SharedMemory(TOKEN, create=True, size=4096))
    idle("a")


def three_generations(middle, last):
    """The middle one's comm comes from $COMM."""
    if child():
        common.leave_child(last)
        common.named(middle)
    idle("root")


def reap_without_force(pid, grace):
    import reaper

    reaper.reap(int(pid), grace=float(grace), force=False)


def try_impossible_targets():
    import subprocess
    import threading

    import pytest
    import reaper

    innocent = subprocess.Popen(["sleep", "5"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    ready("innocent", innocent.pid)
    thread = threading.Thread(target=time.sleep, args=[100], daemon=True)
    thread.start()
    for call in (62, 424):  # kill and pidfd_send_signal: should a check fail, nothing is hurt.
        refuse(call, 1)
    no_pids = (0, -1, True, 2**40, 2**70, thread.native_id, "12", 3.0, None, signal.SIGTERM)
    for target in (*no_pids, 1, os.getpid(), os.getppid()):
        with pytest.raises((ValueError, TypeError)):
            reaper.reap([innocent, target])
        with pytest.raises((ValueError, TypeError)):
            reaper.Reaper(guard=False).track(target)


def look_for_leaks():
    import psutil
    import reaper

    def cycle():
        with reaper.Reaper() as owner:
            job = owner.spawn(["sh", "-c", "sleep 100 | cat"])
            reaper.find(TOKEN)
            reaper.find()
            reaper.descendants(job)
            reaper.reap(job)

    me = psutil.Process()
    before = me.num_fds()
    for _ in range(20):
        cycle()
    time.sleep(0.1)
    assert (me.num_fds(), me.num_threads(), me.children()) == (before, 1, [])


def deaf_with_control_characters():
    comm("evil\x1b[2J\n")
    common.deaf_idler("a")


def launcher_beside_a_sidecar():
    if child():
        common.counter("sidecar")
    if child():
        common.leave_child("rank")
        comm("pt_elastic")
        idle("launcher")
    idle("root")


if __name__ == "__main__":
    kit.main()
