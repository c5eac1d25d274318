"""The jobs of benches/escapes.py. Each process that has to end adds its pid to the events of "all"."""

import os
import time

import kit
from kit import become, child, daemon, deaf, event, idle, libc, ready, subreaper, title


def job(escape):
    event("all", os.getpid())
    globals()[escape]()
    idle()


def adopt(*command):
    subreaper()
    if child():
        os.execv(command[0], command)
    idle()


def stay():
    event("all", os.getpid())
    idle("ready")


def deaf_child():
    if child():
        deaf()
        stay()


def deaf_child_in_own_session():
    if child():
        os.setsid()
        deaf()
        stay()


def orphan_in_the_group():
    if child():
        if not child():
            os._exit(0)
        time.sleep(0.05)
        stay()


def double_fork():
    if daemon():
        stay()


def stay_under_a_title():
    title("1")
    stay()


def double_fork_in_disguise():
    if daemon():
        become(stay_under_a_title, env={})


def fork_600_sleepers(manner="deaf"):
    if manner == "deaf":
        deaf()
    for number in range(600):
        if child():
            os.setsid()
            event("all", os.getpid())
            idle()
        if number == 20:
            ready("ready")
        time.sleep(0.001 if manner == "deaf" else 0)
    idle()


def end_the_main_thread():
    import threading

    deaf()
    threading.Thread(target=stay).start()
    libc.pthread_exit(0)


def fork_from_a_thread():
    import threading

    def work():
        if child():
            os.setsid()
            stay()
        idle()

    threading.Thread(target=work).start()


if __name__ == "__main__":
    kit.main()
