"""The programs of job/test_hostile.py."""

import os
import signal
import time

import common
import kit
from kit import TOKEN, child, command_for, deaf, idle, keep, libc, pid_of, ready, wait_for

CLONE_NEWNS = 0x20000


def find_repeatedly(*wedged):
    import psutil
    import reaper

    me = psutil.Process()
    descriptors = me.num_fds()
    for _ in range(20):
        assert [(each.pid, each.cmdline) for each in reaper.find(TOKEN)] == [(int(pid), ()) for pid in wedged]
    time.sleep(0.1)
    assert me.num_threads() == 1 + len(wedged) and me.num_fds() == descriptors
    if child():
        os._exit(len(reaper.find(TOKEN)))
    assert os.wait()[1] >> 8 == len(wedged)


def remove_after_on_a_hung_mount(path):
    import pytest
    import reaper

    with pytest.raises(TimeoutError, match="did not answer"):
        reaper.Reaper().remove_after(path)
    idle("returned")


def drain_without_a_thread():
    import subprocess
    import threading

    import reaper
    from reaper._job.drain import drain

    def refuse_thread(_):
        raise RuntimeError("can't start new thread")

    job = subprocess.Popen(["sleep", "1000"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    job.stdout.close()
    threading.Thread.start = refuse_thread
    drain([reaper.Process(job.pid)], reaper.Process(job.pid))
    assert reaper.reap(job).graceful


def leader_with_deaf_child_and_orphan(name, *_):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if os.getsid(0) != os.getpid():
        os.setsid()
    if child():
        common.deaf_idler(f"{name}-deaf")
    if child():
        common.leave_child(f"{name}-orphan")
        os._exit(0)
    os.wait()
    idle(name)


def use_everything(node):
    import subprocess

    import reaper
    from stage import REAPER, living, pids

    def start(name, popen):
        popen(command_for(leader_with_deaf_child_and_orphan, name, TOKEN + name))
        return [pid_of(each) for each in (name, f"{name}-deaf", f"{name}-orphan")]

    if "children" in node:
        assert libc.unshare(CLONE_NEWNS) == 0
        assert libc.mount(b"x", b"/proc/self/task", b"tmpfs", 0, None) == 0
    bystanders = start("z", subprocess.Popen)

    job = start("a", subprocess.Popen)
    assert pids(reaper.find(TOKEN + "a")) == set(job) and job[1] in pids(reaper.descendants(job[0]))
    assert pids(reaper.reap(job[0], grace=0.2).forced) == {job[1]} and not living(job)

    with reaper.Reaper(grace=0.1) as owner:
        job = start("b", owner.spawn)
    assert owner.report.ok and not living(job)

    job = start("c", subprocess.Popen)
    assert reaper.sweep(TOKEN + "c", grace=0.1).reaped == 3 and not living(job)

    job = start("d", subprocess.Popen)
    stop = ["stop", "--pid", str(job[0]), "--grace", "0.1", "--force"]
    for words in (["tree", TOKEN], stop, ["run", "true"]):
        subprocess.run([*REAPER, *words], check=True, stdout=subprocess.DEVNULL)
    assert not living(job) and living(bystanders) == bystanders
    reaper.reap(bystanders, grace=0)


def work_without_threads():
    import resource
    import subprocess

    import pytest
    import reaper

    calls = []
    owner = reaper.Reaper()
    owner.callback(calls.append, 1)
    children = [start(["sh", "-c", "sleep 100; :", TOKEN]) for start in (subprocess.Popen, owner.spawn)]
    resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
    for scan in (reaper.find, reaper.sweep):
        with pytest.raises(OSError, match="cannot start a thread"):
            scan(TOKEN)
    assert [each.poll() for each in children] == [None, None]
    assert reaper.reap(children[0]).ok and owner.shutdown().ok and calls == [1]
    assert [each.poll() for each in children] == [-15, -15]


def fork_bomb():
    """Only for use under a process limit."""
    os.nice(19)  # On an emulated machine it would otherwise leave the test no time at all.
    deaf()
    ready("a")
    while True:
        try:
            os.fork()
        except OSError:
            time.sleep(0.01)


def fork_slowly(manner):
    """From "go" on, four children are nearly always inside a fork, as a large trainer that starts workers is."""
    import mmap
    import threading

    def work():
        wait_for("go")
        for _ in range(50):
            if child():
                os.setsid()
                idle()

    memory = keep(mmap.mmap(-1, 512 << 20, mmap.MAP_PRIVATE))
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)
    for _ in range(4):
        if child():
            if manner == "deaf":
                deaf()
            elif manner != "polite":
                libc.signal(signal.SIGTERM, libc._exit)
            threading.Thread(target=work).start() if manner == "from a thread" else work()
            idle()
    idle("root")


def save_while_busy(where):
    """Until it has been seen outside the kernel, it may as well be forking."""
    kit.saves("busy", 0)
    with open("/dev/urandom", "rb", buffering=0) as noise:
        ready("busy")
        while True:
            noise.read(1 << 20 if where == "kernel" else 0)


def leave_child_and_exec(*command):
    common.leave_child("roots")
    os.execvp(command[0], command)


def root_with_a_slow_member(*_):
    if child():
        os.setsid()
        common.counter("slow")
    idle("root")


def scan_under_a_hail_of_signals(root):
    import select

    import reaper

    reader, writer = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.set_wakeup_fd(writer)
    sender = os.fork()
    if not sender:
        for number in range(2000):
            os.kill(os.getppid(), signal.SIGUSR1)
            if not select.select([reader], [], [], 5)[0]:
                os._exit(1)
            os.read(reader, 1)
            time.sleep(number % 7 / 10_000)
        os._exit(0)
    while not (ended := os.waitpid(sender, os.WNOHANG))[0]:
        reaper.find(TOKEN + "x")
        reaper.descendants(int(root))
    assert ended[1] == 0


if __name__ == "__main__":
    kit.main()
