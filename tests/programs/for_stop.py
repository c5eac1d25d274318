"""The programs of runs/test_stop.py."""

import os
import signal
import subprocess
import time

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


def trainer_with_a_deaf_worker():
    """Nothing is wrong here, though both ignore TERM while the trainer saves."""
    if not (worker := os.fork()):
        common.deaf_idler("worker")

    def save(*_):
        kit.deaf()
        time.sleep(1.3)
        os.kill(worker, signal.SIGKILL)
        os._exit(0)

    signal.signal(signal.SIGTERM, save)
    idle("a")


def scheduler():
    """It survives TERM, and then starts a plain job and a Reaper's."""
    kit.counts("scheduler")
    common.waiter("scheduler")
    kit.keep(subprocess.Popen(kit.command_for(common.saver, "later", 0)))
    kit.keep(subprocess.Popen(kit.command_for(own_a_saver)))
    idle()


def own_a_saver():
    import reaper

    kit.keep(reaper.Reaper()).spawn(kit.command_for(common.saver, "guarded", 0))
    idle("owner")


def listener():
    """It reports the port that it listens on as if that were a pid."""
    import socket

    server = socket.create_server(("127.0.0.1", 20000))
    kit.ready("port", server.getsockname()[1])
    idle("server")


if __name__ == "__main__":
    kit.main()
