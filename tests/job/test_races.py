"""Random real trees, stopped at random moments beside bystanders, with pids being recycled fast.

REAPER_TEARDOWNS=20000 makes the long run; use -s to see its counts.
"""

import os
import select
import subprocess
import threading
import time
from collections import Counter, deque
from pathlib import Path

import psutil
import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from reaper import Reaper, reap
from stage import PROGRAMS, next_pid_is, until

TEARDOWNS = int(os.environ.get("REAPER_TEARDOWNS", "300"))
MEMBER = "/tmp/member"
counts = Counter()
forking = threading.Lock()  # A bystander that is being started must not catch hold of a job's pipe.


class Job:
    """Whether any member lives is told by a pipe that they all hold, and so without reading /proc."""

    def __init__(self, start, alphabet):
        self.alphabet = alphabet
        with forking:
            self.alive, held = os.pipe()
            self.popen = start([MEMBER, "member"], stdin=subprocess.PIPE, pass_fds=[held], bufsize=0)
            os.close(held)

    def order(self, letters):
        try:
            self.popen.stdin.write(bytes(letter for letter in letters.encode() if letter in self.alphabet))
        except BrokenPipeError:
            pass

    def conclude(self, report):
        counts["teardowns"] += 1
        counts["processes"] += len(report.graceful) + len(report.forced)
        counts["survivors"] += not select.select([self.alive], [], [], 0)[0]
        assert report.ok and not counts["survivors"], report
        self.popen.stdin.close(), self.popen.wait(), os.close(self.alive)


class Bystanders:
    """They come and go on whatever pids are free, and start over from the lowest one again and again."""

    def __init__(self):
        self.living, self.running, self.lowest = deque(), True, os.getpid()
        self.thread = threading.Thread(target=self.churn)
        self.thread.start()

    def churn(self):
        while self.running:
            next_pid_is(self.lowest)
            with forking:
                own_session = counts["bystanders"] % 2
                self.living.append(subprocess.Popen([MEMBER, "bystander"], start_new_session=own_session))
            counts["bystanders"] += 1
            while len(self.living) > (12 if self.running else 0):
                self.retire(self.living.popleft())
            time.sleep(0.001)
        while self.living:
            self.retire(self.living.popleft())

    def retire(self, bystander):
        bystander.send_signal(10)  # Any other end was somebody else's doing.
        counts["wrong victims"] += bystander.wait(20) != -10


class Node(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.reaper, self.jobs = Reaper(grace=0.002), []

    @rule()
    def spawn(self):
        self.jobs.append((Job(self.reaper.spawn, b"fbdsgetzix"), self.reaper.stop))

    @rule()
    def start_unmarked(self):
        """Nothing ties a process that was orphaned beforehand to a bare pid, so these orphan none."""
        self.jobs.append((Job(subprocess.Popen, b"fbsgetzi"), lambda popen: reap(popen, grace=0.002)))

    @precondition(lambda self: self.jobs)
    @rule(which=st.integers(0, 9), letters=st.text("ffbddsgetzix", min_size=1, max_size=12))
    def grow(self, which, letters):
        self.jobs[which % len(self.jobs)][0].order(letters)

    @precondition(lambda self: self.jobs)
    @rule(which=st.integers(0, 9), letters=st.text("ffbddsgetzix", max_size=16), pause=st.integers(0, 15))
    def stop(self, which, letters, pause):
        job, stop = self.jobs.pop(which % len(self.jobs))
        job.order(letters)
        time.sleep(pause / 10_000)
        job.conclude(stop(job.popen))

    def teardown(self):
        while self.jobs:
            self.stop(0, "bdfsb", 3)
        assert self.reaper.shutdown().ok


@pytest.mark.timeout(400 + TEARDOWNS / 10)
@pytest.mark.parametrize("strangers", [0, 300])
def test_no_member_survives_and_no_bystander_is_signalled(stage, crowd, strangers):
    counts.clear()
    crowd("orphans", strangers + 1)
    subprocess.run(["cc", "-O1", "-w", "-o", MEMBER, PROGRAMS / "member.c"], check=True)
    me, last_pid = psutil.Process(), int(Path("/proc/sys/kernel/ns_last_pid").read_text())
    descriptors, threads = me.num_fds(), me.num_threads()
    bystanders = Bystanders()
    try:
        while counts["teardowns"] < TEARDOWNS:
            counts["seeds"] += 1
            machine = seed(counts["seeds"])(Node)
            run_state_machine_as_test(machine, settings=settings(max_examples=20, phases=["generate"]))
    finally:
        bystanders.running = False
        bystanders.thread.join()
        next_pid_is(last_pid + 1000)
    until(lambda: me.num_threads() <= threads)
    counts.update(
        {"leaked descriptors": me.num_fds() - descriptors, "leaked threads": me.num_threads() - threads}
    )
    print(dict(counts))
    assert (
        counts["wrong victims"] == counts["leaked descriptors"] == 0 and len(stage.newcomers()) == strangers
    )
