"""The programs of runs/test_run.py."""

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


def launcher_with_a_slow_saver():
    if child():
        common.saver("a", 1.5)
    idle("launcher")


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


if __name__ == "__main__":
    kit.main()
