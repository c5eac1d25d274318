"""Which tool holds which escape. Each owner starts a job in its own way, and ends it or is killed."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import node
import processkit
import reaper
from library import psutil_stop

JOBS = Path(__file__).parent.parent / "tests" / "programs" / "for_escapes.py"
GRACE = 0.2
# Each escape, and the function of JOBS that makes it.
ESCAPES = {
    "a child ignores TERM": "deaf_child",
    "so does one in its own session, and the launcher exits": "deaf_child_in_own_session",
    "an orphan stays in the group": "orphan_in_the_group",
    "double fork and `setsid`": "double_fork",
    "the same, with an empty environment and a new title": "double_fork_in_disguise",
    "600 `setsid` sleepers are forked during the stop": "fork_600_sleepers",
    "the main thread has exited": "end_the_main_thread",
    "a second thread starts a `setsid` child": "fork_from_a_thread",
    "the owner is killed": "double_fork",
    "the owner's whole group is killed": "double_fork",
    "the owner is killed under a subreaper": "double_fork",
    "the spawning thread ends, and the child must live until the stop": "stay",
}
TOOLS = ("reaper", "psutil recipe", "killpg", "processkit-py")


def own(tool: str, command: list[str]) -> None:
    """The owner's program: starts the job from a thread, and stops it on a line of input."""
    owner, group, started = reaper.Reaper(grace=GRACE), None, []
    if tool == "processkit-py":
        group = processkit.ProcessGroup(shutdown_grace=GRACE)

    def start() -> None:
        if group:
            started.append(group.start(processkit.Command(command[0], command[1:])))
        else:
            popen = owner.spawn if tool == "reaper" else subprocess.Popen
            started.append(popen(command, start_new_session=True))

    thread = threading.Thread(target=start)
    thread.start(), thread.join(), input()
    if group:
        group.shutdown()
    elif tool == "psutil recipe":
        psutil_stop(started[0].pid, GRACE)
    elif tool == "killpg":
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.killpg(started[0].pid, number)
            time.sleep(GRACE)
    owner.shutdown()


def holds(tool: str, escape: str) -> bool:
    with tempfile.TemporaryDirectory() as stage, reaper.Reaper(grace=0) as janitor:
        job = [sys.executable, "-Wignore", str(JOBS), "job", ESCAPES[escape]]
        command = [sys.executable, __file__, tool, *job]
        if "subreaper" in escape:
            command = [sys.executable, str(JOBS), "adopt", *command]
        env = {**os.environ, "STAGE": stage}
        owner = janitor.spawn(
            command, env=env, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        )

        def running() -> list[int]:
            return list(filter(node.is_running, map(int, Path(stage, "all.events").read_text().split())))

        deadline = time.monotonic() + 30
        while not Path(stage, "ready.pid").exists():
            assert time.monotonic() < deadline, f"{tool} did not start the job"
            time.sleep(0.005)
        time.sleep(0.05)
        lived = bool(running())
        if "killed" not in escape:
            owner.communicate(b"\n", timeout=120)
        elif "subreaper" in escape:
            os.kill(reaper.descendants(owner)[0].pid, signal.SIGKILL)
        else:
            (os.killpg if "group" in escape else os.kill)(owner.pid, signal.SIGKILL)
        deadline = time.monotonic() + 1.5
        while running() and time.monotonic() < deadline:
            time.sleep(0.02)
        return lived and not running()


def table() -> list[list[str]]:
    rows = [[escape, *("yes" if holds(tool, escape) else "no" for tool in TOOLS)] for escape in ESCAPES]
    totals = [str(sum(row[at] == "yes" for row in rows)) for at in range(1, len(TOOLS) + 1)]
    return [["escape", *TOOLS], *rows, [f"held, of {len(rows)}", *totals]]


if __name__ == "__main__":
    own(sys.argv[1], sys.argv[2:])
