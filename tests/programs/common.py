"""The small programs that many tests share.

`name` is what a process reports under: see `Stage.pid` and `Stage.events`. Where a function takes `*_`,
further arguments only go on its command line, for a pattern to match.
"""

import os
import signal

import kit
from kit import become, child, comm, counts, daemon, deaf, idle, ready, refuse, saves, title, wait_for


def idler(name, *_):
    idle(name)


def deaf_idler(name, *_):
    deaf()
    idle(name)


def counter(name, *_):
    counts(name)
    idle(name)


def saver(name, seconds=0.3, status=0):
    saves(name, float(seconds), int(status))
    idle(name)


def waiter(name):
    """Exits when the test says "go"."""
    ready(name)
    wait_for("go")


def named(name, *_):
    """Its comm comes from $COMM, which keeps that off its command line."""
    comm(os.environ["COMM"])
    idle(name)


def titled(name, text, *_):
    """A title sets the comm too, unless $COMM gives another."""
    title(text)
    if "COMM" in os.environ:
        comm(os.environ["COMM"])
    idle(name)


def disguised(name):
    title("innocent")
    deaf_idler(name)


def leave_child(name, *_):
    if child():
        idle(name)


def leave_daemon(name, *_):
    if daemon():
        idle(name)


def leave_disguised_daemon(name):
    """The daemon has no parent, session, environment or name to be known by, and ignores TERM."""
    if daemon():
        become(disguised, name, env={})


def saver_with_daemon(name, seconds=0.3):
    leave_daemon("daemon")
    saver(name, seconds)


def reap_pid(pid, grace):
    """Fails unless the report is ok."""
    import reaper

    report = reaper.reap(int(pid), grace=float(grace))
    assert report.ok, report


def refusing(syscall, errno, *command):
    """Runs a command for which a system call fails."""
    refuse(int(syscall), int(errno))
    os.execv(command[0], command)


def ignoring_sigchld(*command):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.execv(command[0], command)


if __name__ == "__main__":
    kit.main()
