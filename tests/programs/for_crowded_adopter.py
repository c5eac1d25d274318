"""The programs of job/test_crowded_adopter.py."""

import os
import signal

import common
import kit
from kit import child, comm, daemon, idle, ready, wait_for

RLIMIT_LOCKS = 10


def leave_daemons_on_term(count):
    def handler(*_):
        ready("signalled")
        wait_for("go")
        for number in range(int(count)):
            if daemon():
                common.deaf_idler(f"daemon{number}")
        wait_for(f"daemon{number}")
        os._exit(0)

    signal.signal(signal.SIGTERM, handler)
    idle("root")


def session_with_an_unmarked_orphan():
    import resource

    if child():
        os.setsid()
        if child():
            if child():
                resource.setrlimit(RLIMIT_LOCKS, (resource.RLIM_INFINITY,) * 2)
                idle("orphan")
            os._exit(0)
        idle("leader")
    wait_for("go")


def leave_a_shell():
    if daemon():
        comm("bash")
        idle("shell")


if __name__ == "__main__":
    kit.main()
