"""A tuner: parallel trials, each with a server, a time limit and a private TMPDIR.

Let it finish, press Ctrl-C, or `kill -9` it: no process and no folder is left.

    python examples/tuner.py [--limit SECONDS] [SETTING ...]
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from reaper import Reaper


def serve(setting: float) -> None:
    """Stands in for a model's server. It takes `setting` seconds to answer, and litters its TMPDIR."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    while True:
        with listener.accept()[0] as client:
            tempfile.mkstemp(prefix="litter-")
            time.sleep(setting)
            client.sendall(b"%.2f\n" % (1 / (1 + setting)))


def measure(server: subprocess.Popen[bytes]) -> float | None:
    """It needs no time limit of its own: when the server is ended, the wait for it ends too."""
    try:
        with socket.create_connection(("127.0.0.1", int(server.stdout.readline()))) as connection:
            return float(connection.recv(100))
    except (OSError, ValueError):
        return None


def trial(reaper: Reaper, setting: float, limit: float) -> str:
    # The name first, and then the folder. After mkdtemp(), a kill could come before the Reaper knew of it.
    folder = reaper.remove_after(Path(tempfile.gettempdir(), f"trial-{uuid.uuid4().hex[:12]}"))
    folder.mkdir(mode=0o700)
    server = reaper.spawn(
        [sys.executable, __file__, "--serve", str(setting)],
        timeout=limit,
        env=os.environ | {"TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
    )
    with server.stdout:
        score = measure(server)
        if reaper.stop(server).ok:  # A long search should not keep every trial's folder until its end.
            shutil.rmtree(folder)
    if score is None:
        return "timed out" if reaper.timed_out(server) else "failed"
    return f"scored {score}"


def tune(settings: list[float], limit: float) -> None:
    with Reaper(grace=5) as reaper:
        pool = reaper.track(ThreadPoolExecutor(3))  # Tracked, it starts no queued trial after a Ctrl-C.
        trials = [pool.submit(trial, reaper, setting, limit) for setting in settings]
        for setting, each in zip(settings, trials, strict=True):
            while not each.done():
                wait(
                    [each], timeout=0.2
                )  # Python misses a Ctrl-C that lands on another thread until this one wakes.
            print(f"{setting:g}: {each.result()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Tries each setting on a server of its own.")
    parser.add_argument("settings", type=float, nargs="*", default=[0, 0.25, 60, 0.5, 1])
    parser.add_argument("--limit", type=float, default=3, help="seconds for each trial")
    parser.add_argument("--serve", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve is not None:
        serve(arguments.serve)
    try:
        tune(arguments.settings, arguments.limit)
    except KeyboardInterrupt:
        sys.exit(130)
