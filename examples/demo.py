"""Starts a small misbehaving job, shows it, and reaps it."""

import subprocess
import sys

from reaper import Reaper

JOB = """
import os, signal, time

def worker(name):
    with open("/proc/self/comm", "w") as comm:
        comm.write(name)
    os.write(1, b"ready\\n")
    time.sleep(60)
    os._exit(0)

if os.fork() == 0:
    worker("polite")
if os.fork() == 0:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker("ignores-term")
if os.fork() == 0:
    os.setsid()
    worker("orphan") if os.fork() == 0 else os._exit(0)
os.wait()
worker("launcher")
"""

with Reaper(grace=1) as reaper:
    job = reaper.spawn([sys.executable, "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    job.stdin.write(JOB.encode())
    job.stdin.close()
    for _ in range(4):
        job.stdout.readline()
    print("A job with a polite worker, one that ignores TERM, and an orphan in a session of its own:\n")
    sys.stdout.flush()
    subprocess.run([sys.executable, "-m", "reaper", "tree", "--pid", str(job.pid)], check=True)
    print("\nLeaving the `with` block: TERM, one second of grace, then KILL.\n")

report = reaper.report
for entry in report.graceful + report.forced + report.abandoned:
    print(entry)
print(f"\n{report}")
sys.exit(not (report.ok and len(report.graceful) == 3 and len(report.forced) == 1))
