"""The programs of runs/test_stop.py."""

import os
import signal

import common
import kit
from kit import child, idle


def leader_with_a_saver_and_a_rank():
    if child():
        common.saver("slow", 0.5)
    if child():
        os.setsid()
        idle("rank")
    idle("leader")


def leave_an_upload_on_term():
    def handler(*_):
        common.leave_daemon("upload")
        os._exit(0)

    signal.signal(signal.SIGTERM, handler)
    idle("a")


def start_a_deaf_worker_when_told():
    common.waiter("leader")
    if child():
        common.deaf_idler("late")
    idle()


def launcher_of_a_session():
    if child():
        os.setsid()
        idle("run")
    idle("launcher")


def leader_with_a_worker_under_an_outsider():
    if child():
        if child():
            if child():
                os.setpgid(0, 0)
                idle("worker")
            os.setsid()
            idle("outsider")
        os._exit(0)
    os.wait()
    idle("leader")


if __name__ == "__main__":
    kit.main()
