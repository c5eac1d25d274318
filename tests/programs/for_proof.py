"""The programs of sweep/test_proof.py and sweep/test_site.py."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys

import common
import kit
from kit import child, comm, daemon, idle, keep, ready, wait_for


def leave_a_server(name):
    if daemon():
        os.environ["SPT_NOENV"] = "1"
        common.titled(name, "vllm serve model")


def data_worker(name):
    comm("pt_data_worker")
    idle(name)


def trainer_with_a_started_worker(method, kind):
    target = data_worker if kind == "data" else idle
    multiprocessing.get_context(method).Process(target=target, args=["worker"]).start()
    idle("trainer")


def trainer_with_a_forked_worker():
    if child():
        data_worker("worker")
    idle("trainer")


def start_a_trainer_from_a_forkserver():
    multiprocessing.get_context("forkserver").Process(target=trainer_with_a_forked_worker).start()
    idle()


def own_a_job(force="yes"):
    import reaper

    owner = keep(reaper.Reaper(force=force == "yes"))
    owner.spawn(kit.command_for(common.deaf_idler, "job"))
    wait_for("job")
    idle("owner")


def open_again_and_again(folder):
    """Each open that meets a sweep's lease makes the kernel signal that sweep."""
    ready("opener")
    while True:
        for name in os.listdir(folder):
            os.close(os.open(f"{folder}/{name}", os.O_RDONLY))


def survey_with_handlers(folder):
    import reaper

    caught = []
    for number in (signal.SIGIO, signal.SIGURG):
        signal.signal(number, lambda number, _: caught.append(number))
    for _ in range(100):
        reaper.sweep(paths=f"{folder}/file*", dry_run=True)
    assert not caught, caught


def sweep_whose_last_step_fails(token):
    """The ports' table is read once to select, once after the kill, and then to see that they are free."""
    from reaper._base import ports
    from reaper._cli import main

    answers = [{}, {}]

    def listeners():
        if not answers:
            raise OSError("the table has gone")
        return answers.pop()

    ports.listeners = listeners
    sys.argv[1:] = ["sweep", token, "--port", "1"]
    main()


def sweep_without_slurms_commands(*words):
    from reaper._base import slurm
    from reaper._cli import main

    slurm.find_commands = lambda: None
    sys.argv[1:] = ["sweep", *words]
    main()


def sweep_beside_a_mount(source, *words):
    """Unlike mount(8), the system call asks nothing of `source`."""
    assert kit.libc.mount(b"none", b"/dev/shm", b"tmpfs", 0, None) == 0
    os.mkdir("/dev/shm/image")
    assert kit.libc.mount(source.encode(), b"/dev/shm/image", None, 4096, None) == 0  # MS_BIND
    os.execv(sys.executable, [sys.executable, "-m", "reaper", "sweep", *words])


def listen(name, address, port):
    """Shares the socket with a daemon, as a launcher does with its forked workers."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    keep(socket.create_server((address, int(port)), family=family))
    common.leave_daemon(f"{name}-fork")
    idle(name)


def connect(name, address, port):
    keep(socket.create_connection((address, int(port))))
    idle(name)


def many_with_long_commands(token, count):
    for number in range(int(count)):
        keep(
            subprocess.Popen(
                ["sh", "-c", "read _", f"{token}-{number % 4}-", "é" * 9000], stdin=subprocess.PIPE
            )
        )
    idle("parent")


if __name__ == "__main__":
    kit.main()
