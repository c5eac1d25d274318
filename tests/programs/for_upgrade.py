"""The programs of job/test_upgrade.py."""

import os
import resource
import subprocess
import sys

import common
import kit

RLIMIT_LOCKS = 10


def marked_job(name, mark):
    """A saver, and a daemon that only the mark leads to."""
    resource.setrlimit(RLIMIT_LOCKS, (int(mark), resource.RLIM_INFINITY))
    common.leave_disguised_daemon(f"{name}-daemon")
    common.saver(name, 0)


def guardian(word):
    """When the test says "go", it runs `reaper._finish` as a guardian of format 1 does."""
    common.waiter("guardian")
    sys.exit(subprocess.run(kit.command_for(finish, os.getpid(), word), stdin=subprocess.DEVNULL).returncode)


def finish(*arguments):
    from reaper._finish import main

    sys.argv[1:] = arguments
    main()


if __name__ == "__main__":
    kit.main()
