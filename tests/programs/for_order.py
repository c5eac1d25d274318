"""The programs of job/test_order.py. Its stand-ins for trainers and launchers are in save_jobs.py."""

import ctypes
import os
import resource
import select
import signal
import socket
import subprocess
import time

import common
import kit
from kit import child, daemon, idle, ready, wait_for
from save_jobs import on_term, rank


def rank_waiting_for_an_upload():
    """It is blocked on a child, as a wrapper is, and has a worker with a handler too."""
    trainer = os.getpid()
    if child():
        on_term(lambda: kit.event("ranks", "worker signalled"))
        ready("worker")
        while os.getppid() == trainer:
            time.sleep(0.01)
        os._exit(0)
    worker = kit.pid_of("worker")

    def save():
        os.kill(worker, signal.SIGKILL)
        kit.event("ranks", "saved")
        os._exit(0)

    on_term(save)
    upload = subprocess.Popen(["sleep", "100"])
    kit.event("ranks", "ready")
    upload.wait()


def rank_that_writes(name):
    rank(0.5, last_work=lambda: kit.event(name, "weights"))


def rank_with_a_daemon():
    """The save needs an answer from a process that has left the tree."""
    near, far = socket.socketpair()
    if daemon():
        far.sendall(far.recv(1))
        idle()
    far.close()

    def ask_the_daemon():
        near.sendall(b"?")
        assert near.recv(1) == b"?"

    rank(0.2, last_work=ask_the_daemon)


def rank_that_needs(name):
    """The save fails unless the process that reports under this name is still there."""
    import psutil

    server = psutil.Process(kit.pid_of(name))

    def use_the_server():
        assert server.status() != psutil.STATUS_ZOMBIE

    rank(0.2, last_work=use_the_server)


def restarter(*command):
    """It has no handler, and starts its command again the moment that it ends."""
    while True:
        subprocess.run(command)


def slow_forker(*command):
    """subprocess blocks signals around a fork. Here that lasts until the signal has come."""
    first = subprocess.Popen(command)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    os.waitpid(first.pid, 0)
    while signal.SIGTERM not in signal.sigpending():
        time.sleep(0.001)
    os.posix_spawn("/bin/sleep", ["sleep", "1000"], {}, setsigmask=[])
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def early_killer(*command):
    """Nothing but its name can tell that it kills on TERM, since it waits in an event loop."""
    process = subprocess.Popen(command)
    on_term(process.kill)
    select.select([os.pidfd_open(process.pid)], [], [])


def slow_launcher(*command):
    """As torchrun does, it takes a while to leave after its rank, and fails if it is signalled meanwhile."""
    on_term(lambda: os._exit(1))
    subprocess.run(command)
    time.sleep(1.5)


def trainer_without_a_handler():
    if child():
        kit.comm("pt_data_worker")
        common.counter("worker")
    idle("trainer")


def counter_above_a_saver():
    if child():
        common.saver("worker", 0)
    common.counter("leader")


def counter_that_starts_a_saver():
    on_term(lambda: subprocess.Popen(kit.command_for(common.saver, "late", 0)))
    idle("leader")


def keep_starting_deaf_children():
    kit.deaf()
    ready("parent")
    while True:
        if child():
            kit.event("all", os.getpid())
            idle()
        time.sleep(0.002)


def die_on_term():
    """As when the OOM killer strikes in the middle of a save."""
    on_term(lambda: os.kill(os.getpid(), signal.SIGKILL))
    idle("a")


def hold_memory(name, mebibytes):
    kit.keep(b"x" * (int(mebibytes) << 20))
    common.deaf_idler(name)


def large_and_small():
    for name in ("one", "two"):
        if child():
            hold_memory(name, 80)
    common.deaf_idler("small")


def crash_with_much_memory():
    resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)
    kit.keep(b"x" * (600 << 20))
    ready("a")
    wait_for("go")
    ctypes.string_at(0)


if __name__ == "__main__":
    kit.main()
