"""What the tests' small programs are made of. They report to their test through files in $STAGE."""

import ctypes
import os
import signal
import sys
import time

STAGE = os.environ.get("STAGE") or sys._xoptions.get("stage")
TOKEN = os.environ.get("TOKEN")
libc = ctypes.CDLL(None, use_errno=True)
_kept = []


def main():
    """Calls the function that the first argument names, with the other arguments."""
    getattr(sys.modules["__main__"], sys.argv[1])(*sys.argv[2:])


def event(name, what):
    with open(f"{STAGE}/{name}.events", "a") as log:
        log.write(f"{what}\n")


def ready(name, pid=None):
    with open(f"{STAGE}/{name}.draft", "w") as file:
        file.write(str(pid or os.getpid()))
    os.rename(file.name, f"{STAGE}/{name}.pid")


def wait_for(name):
    while not os.path.exists(f"{STAGE}/{name}.pid"):
        time.sleep(0.002)


def pid_of(name):
    """Waits until a process has reported under this name."""
    wait_for(name)
    with open(f"{STAGE}/{name}.pid") as file:
        return int(file.read())


def keep(thing):
    """Holds an object until the interpreter exits, as a script's global variable would."""
    _kept.append(thing)
    return thing


def idle(name=None):
    if name:
        ready(name)
    time.sleep(100)
    os._exit(0)


def child():
    return os.fork() == 0


def daemon():
    """True in an orphan that is in a session of its own, whose leader has gone too."""
    if middle := os.fork():
        os.waitpid(middle, 0)
        return False
    os.setsid()
    middle = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == middle:
        time.sleep(0.001)
    return True


def deaf():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def counts(name):
    """Notes each TERM, and carries on."""
    signal.signal(signal.SIGTERM, lambda *_: event(name, "TERM"))


def saves(name, seconds=0.3, status=0):
    """Notes each TERM, prints, takes its time over a checkpoint, and exits."""

    def handler(*_):
        event(name, "TERM")
        print("saving", flush=True)
        time.sleep(seconds)
        print("saved", flush=True)
        event(name, "saved")
        os._exit(status)

    signal.signal(signal.SIGTERM, handler)


def comm(name):
    libc.prctl(15, os.fsencode(name))


def title(text):
    """As vLLM does it, which also wipes /proc/PID/environ."""
    import setproctitle

    setproctitle.setproctitle(text)


def subreaper():
    libc.prctl(36, 1)


def command_for(function, *arguments):
    """The command that runs a function of a program file, with `arguments` as strings."""
    return [sys.executable, function.__code__.co_filename, function.__name__, *map(str, arguments)]


def become(function, *arguments, env=None):
    """Replaces this process by a fresh interpreter, which knows STAGE even if `env` is empty."""
    python, *words = command_for(function, *arguments)
    os.execve(python, [python, "-X", f"stage={STAGE}", *words], os.environ if env is None else env)


def refuse(syscall, errno):
    """Makes a system call fail from now on, as a container's seccomp profile does."""
    import struct

    program = [
        (0x20, 0, 0, 0),
        (0x15, 0, 1, syscall),
        (0x06, 0, 0, 0x50000 | errno),
        (0x06, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code))) == 0
