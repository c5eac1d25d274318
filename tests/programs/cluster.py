"""The jobs, services and leftovers of tests/cluster."""

import mmap
import os
import select
import signal
import time

import kit


def stay(name):
    """As kit.idle, but for as long as a slow guest may need."""
    kit.ready(name)
    time.sleep(1000)


def hold(path):
    """Makes a segment that only a mapping keeps in use."""
    fd = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    os.ftruncate(fd, mmap.PAGESIZE)
    kit.libc.mmap(None, mmap.PAGESIZE, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
    os.close(fd)


def server(name):
    kit.title("vllm serve model")
    stay(name)


def engine(name, segment=None):
    kit.title("VLLM::EngineCore")
    if segment:
        hold(segment)
    stay(name)


def rank(name, *files):
    """Matches no preset, and keeps none of its files open."""
    for path in files:
        with open(path, "w") as file:
            file.write("data")
    stay(name)


def orphan(function, name, *arguments):
    """Leaves one of the programs above behind, with no parent, session or terminal."""
    if kit.daemon():
        for fd in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
        globals()[function](name, *arguments)
        os._exit(0)
    kit.wait_for(name)


def serving(name, segment, *files):
    """A healthy server with its engine, and with files that it staged for later."""
    if kit.child():
        engine(f"{name}-engine", segment)
    kit.title("vllm serve model")
    rank(name, *files)


def until_told(name):
    kit.ready(name)
    while not os.path.exists(f"{kit.STAGE}/end-{name}.pid"):
        time.sleep(0.1)


def trainer(name, seconds):
    """Notes each USR1 and TERM. The first TERM starts a save of `seconds`.

    Python would call a handler once for two signals that come close together. The wake-up pipe has both.
    """
    name += os.environ.get("SLURM_PROCID", "")
    arrivals, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    kit.ready(name)
    saved_at = None
    while saved_at is None or time.monotonic() < saved_at:
        if select.select([arrivals], [], [], 0.2)[0]:
            number = signal.Signals(os.read(arrivals, 1)[0])
            kit.event(name, number.name.removeprefix("SIG"))
            if number == signal.SIGTERM and saved_at is None:
                saved_at = time.monotonic() + float(seconds)
    kit.event(name, "saved")


if __name__ == "__main__":
    kit.main()
