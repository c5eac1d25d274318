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

KIT = Path(__file__).parent.parent / "tests" / "programs"
GRACE = 0.2
STAY = "event('all', os.getpid()); idle('ready')"
ESCAPES = {
    "a child ignores TERM": f"if child():\n deaf(); {STAY}",
    "so does one in its own session, and the launcher exits": f"if child():\n os.setsid(); deaf(); {STAY}",
    "an orphan stays in the group": f"if child():\n child() or os._exit(0); time.sleep(0.05); {STAY}",
    "double fork and `setsid`": f"if daemon():\n {STAY}",
    "the same, with an empty environment and a new title": f"daemon() and become({f'title(str(1)); {STAY}'!r}, env={{}})",
    "600 `setsid` sleepers are forked during the stop": (
        "deaf()\nfor n in range(600):\n child() and (os.setsid(), event('all', os.getpid()), idle())\n"
        " n == 20 and ready('ready'); time.sleep(0.001)"
    ),
    "the main thread has exited": (
        f"import threading; deaf(); threading.Thread(target=lambda: exec({STAY!r})).start(); libc.pthread_exit(0)"
    ),
    "a second thread starts a `setsid` child": (
        f"import threading; threading.Thread(target=lambda: child() and (os.setsid(), exec({STAY!r})) or idle()).start()"
    ),
    "the owner is killed": f"if daemon():\n {STAY}",
    "the owner's whole group is killed": f"if daemon():\n {STAY}",
    "the owner is killed under a subreaper": f"if daemon():\n {STAY}",
    "the spawning thread ends, and the child must live until the stop": STAY,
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
        job = [
            sys.executable,
            "-Wignore",
            "-c",
            f"from kit import *\nevent('all', os.getpid())\n{ESCAPES[escape]}\nidle()",
        ]
        command = [sys.executable, __file__, tool, *job]
        if "subreaper" in escape:
            adopt = "from kit import *; subreaper(); child() and os.execv(sys.argv[1], sys.argv[1:]); idle()"
            command = [sys.executable, "-c", adopt, *command]
        env = {**os.environ, "STAGE": stage, "PYTHONPATH": str(KIT)}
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
