"""Stand-ins for trainers and for what starts them. None has a name that reaper could know it by.

A rank notes `ready` and `saved` in the events called "ranks". Work that should not begin notes `next` there.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import time

import kit

PR_SET_PDEATHSIG = 1
RANK = [sys.executable, __file__, "rank"]


def on_term(action):
    signal.signal(signal.SIGTERM, lambda *_: action())


def forward_to(child):
    time.sleep(0.05)  # Two signals that come together would count as one.
    child.terminate()


def rank(seconds_to_save=1, pass_on=None, last_work=None):
    """Saves after the first TERM. A second one aborts the save, as in many trainers."""

    def begin_to_save():
        nonlocal asked
        asked = True
        on_term(lambda: os._exit(1))
        if pass_on:
            pass_on()

    asked = False
    on_term(begin_to_save)
    kit.event("ranks", "ready")
    while not asked:
        time.sleep(0.05)
    time.sleep(float(seconds_to_save))
    if last_work:
        last_work()
    print("saving", flush=True)  # This fails if the reader of its output has gone.
    kit.event("ranks", "saved")


def rank_with_workers():
    """As with a DataLoader, each worker has a handler, and the death of one is fatal to the trainer."""
    trainer = os.getpid()
    for _ in range(2):
        if kit.child():
            on_term(lambda: os._exit(1))
            while os.getppid() == trainer:
                time.sleep(0.05)
            os._exit(0)
    signal.signal(signal.SIGCHLD, lambda *_: os._exit(1))
    rank()


def rank_with_helper():
    """The save needs an answer from a helper that has no handler, such as an uploader."""
    near, far = socket.socketpair()
    with far:
        subprocess.Popen(["cat"], stdin=far, stdout=far, start_new_session=True)

    def ask_the_helper():
        near.sendall(b"?")
        assert near.recv(1) == b"?"

    rank(last_work=ask_the_helper)


def first_of_two_ranks():
    """As in Lightning, rank 0 starts rank 1, passes TERM on to it, and saves too."""
    with subprocess.Popen(RANK) as second:
        rank(pass_on=lambda: forward_to(second))


def forwarder(*command):
    """As uv does, it passes TERM on from an event loop."""
    child = subprocess.Popen(command)
    on_term(lambda: forward_to(child))
    select.select([os.pidfd_open(child.pid)], [], [])


def impatient_launcher(*command):
    """Waits for its child, passes TERM on, and kills before a save can finish."""
    child = subprocess.Popen(command)

    def end_the_child():
        child.terminate()
        time.sleep(0.3)
        child.kill()

    on_term(end_the_child)
    child.wait()


def driver(*command):
    """Runs one trial after another. Its handler only keeps the next from starting."""
    terms = []
    on_term(lambda: terms.append(True))
    subprocess.run(command)
    if not terms:
        time.sleep(0.5)
    if not terms:
        kit.event("ranks", "next")


def output_reader(*command):
    """As `conda run` does, it reads its child's output and has no handler."""
    subprocess.run(command, capture_output=True)


def spawner():
    """As with torch.multiprocessing.spawn, it has no handler, and its death interrupts its two ranks."""
    for _ in range(2):
        if kit.child():
            signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
            kit.libc.prctl(PR_SET_PDEATHSIG, signal.SIGINT)
            rank()
            os._exit(0)
    for _ in range(2):
        os.wait()


if __name__ == "__main__":
    kit.main()
