"""The programs of runs/test_run.py, runs/test_graceful.py and real/test_srun.py."""

import os
import signal
import sys
import time

import common
import kit
from kit import child, daemon, deaf, event, idle, ready, wait_for


def leave_a_deaf_daemon():
    if daemon():
        common.deaf_idler("daemon")
    wait_for("daemon")


def note_signals():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda number, _: event("a", signal.Signals(number).name))
    common.saver("a", status=5)


def leave_orphans_then_signal_pid_1():
    import psutil

    for _ in range(5):
        if daemon():
            os._exit(0)
    while len(psutil.pids()) > 3:  # run, its guardian and this
        time.sleep(0.01)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(9))
    os.kill(1, signal.SIGTERM)
    idle()


def note_the_start():
    event("all", "started")
    idle("a")


def echo():
    ready("a")
    print("ready", flush=True)
    for line in sys.stdin:
        print("got", line.upper(), flush=True)


def saver_with_a_deaf_worker():
    if child():
        common.deaf_idler("worker")
    common.saver("a", 0)


def counter_with_a_worker():
    if child():
        idle("worker")
    common.counter("a")


def leave_a_deaf_worker_when_told():
    if child():
        common.deaf_idler("a")
    wait_for("go")


def change_the_terminal_above_a_saver():
    import tty

    tty.setcbreak(0)
    deaf()
    if child():
        common.saver("a", 0.6)
    idle()


def save_when_told():
    """Its save ends when the test says "go"."""

    def save(*_):
        event("a", "TERM")
        wait_for("go")
        event("a", "saved")
        os._exit(0)

    signal.signal(signal.SIGTERM, save)
    idle("a")


def run_with_a_short_default_grace(*words):
    from reaper import _cli
    from reaper._cli import run

    run.GRACE = 0.1
    sys.argv[1:] = ["run", *words]
    _cli.main()


def count_signals(name):
    """Notes each USR1 and TERM, and exits a second after the last."""
    name += os.environ.get("SLURM_PROCID", "")
    numbers = {signal.SIGUSR1, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    ready(name)
    while info := signal.sigtimedwait(numbers, 1 if os.path.exists(f"{kit.STAGE}/{name}.events") else 100):
        event(name, signal.Signals(info.si_signo).name)


def saver_of_a_task(name, seconds=0.5):
    common.saver(name + os.environ["SLURM_PROCID"], seconds)


def own(*commands):
    """Spawns each command line, and shuts down when the test says "go"."""
    import shlex

    import reaper

    with reaper.Reaper() as owner:
        for command in commands:
            owner.spawn(shlex.split(command))
        common.waiter("owner")


def saver_on_int(name):
    kit.saves(name)
    signal.signal(signal.SIGINT, signal.signal(signal.SIGTERM, signal.SIG_DFL))
    idle(name)


if __name__ == "__main__":
    kit.main()
