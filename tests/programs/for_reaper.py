"""The programs of owner/test_reaper.py."""

import os
import signal
import sys
import time

import common
import kit
from kit import STAGE, TOKEN, child, comm, daemon, deaf, idle, keep, ready, wait_for

RLIMIT_LOCKS = 10


def hop():
    """Keeps forking and exiting, and writes a byte for each hop."""
    ready("began")
    end = time.monotonic() + 20
    log = os.open(f"{STAGE}/hops", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    deaf()
    while time.monotonic() < end:
        if not child():
            os._exit(0)
        os.setsid()
        os.write(log, b".")


def leave_daemon_when_told():
    common.waiter("root")
    common.leave_daemon("daemon")


def lose_a_job(*command):
    import reaper

    reaper.Reaper(guard=False).spawn(command)
    wait_for("daemon")
    os._exit(0)


def own_a_job_and_a_path(*command):
    import reaper

    os.mkdir(f"{STAGE}/scratch")
    owner = reaper.Reaper()
    owner.remove_after(f"{STAGE}/scratch")
    owner.spawn(command)
    idle("owner")


def root_with_daemon():
    common.leave_daemon("daemon")
    idle("root")


def root_with_workers_and_daemon():
    common.leave_child("one")
    common.leave_child("two")
    root_with_daemon()


def root_with_two_daemons():
    if daemon():
        comm(TOKEN)
        idle("named")
    common.leave_daemon("by-id")
    idle("root")


def leave_a_multiplexer_and_a_daemon():
    if daemon():
        if child():
            os.setsid()
            if child():
                common.leave_child("nohup")
                os._exit(0)
            os.wait()
            idle("window")
        comm("tmux: server")
        idle("server")
    common.leave_daemon("ours")


def own_without_marks():
    import resource

    import reaper

    resource.setrlimit(RLIMIT_LOCKS, (1000, 1000))
    resource.setrlimit(resource.RLIMIT_RTTIME, (10**6, 10**6))
    with reaper.Reaper() as owner:
        script = "(sleep 100 & echo $! >$STAGE/x); mv $STAGE/x $STAGE/orphan.pid; sleep 100"
        owner.spawn(script, shell=True, start_new_session=True)
        wait_for("orphan")


def shut_down_from_a_handler_too(*command):
    import reaper

    owner, seen = reaper.Reaper(), []
    signal.signal(signal.SIGALRM, lambda *_: seen.append(owner.shutdown()))
    owner.spawn(command)
    wait_for("a")
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    assert [owner.shutdown()] == seen and seen[0].ok


def own_a_job_on_term():
    import reaper

    def handler(*_):
        with reaper.Reaper(grace=1000) as owner:
            owner.spawn(["sleep", "100"])
        os._exit(0)

    signal.signal(signal.SIGTERM, handler)
    idle("owner")


def shut_down_in_a_fork():
    import reaper

    with reaper.Reaper() as owner:
        parents = owner.spawn(["sleep", "100"])
        if child():
            own = owner.spawn(["sleep", "100"])
            assert [entry.pid for entry in owner.shutdown().graceful] == [own.pid] and reaper.find()
            sys.exit(0)
        assert os.wait()[1] == 0 and parents.poll() is None


def exit_while_a_pool_thread_waits(first):
    """Exit hooks run last first, so it matters whether a Reaper or the pool registers its own first."""
    if first == "reaper":
        import reaper

        keep(reaper.Reaper()).spawn(["true"])
    from concurrent.futures import ThreadPoolExecutor

    import reaper

    job = reaper.Reaper(guard=False).spawn(["sleep", "1000"])
    ready("child", job.pid)
    keep(ThreadPoolExecutor()).submit(job.wait)


def exit_while_a_thread_owns_a_job():
    import threading

    import reaper

    def work():
        with reaper.Reaper() as owner:
            job = owner.spawn(["sleep", "0.5"])
            ready("spawned")
            print(job.wait())

    threading.Thread(target=work).start()
    wait_for("spawned")


def interrupt_spawns(handler, sleep):
    import reaper

    def interrupt(*_):
        if handler == "shuts down":
            owner.shutdown()
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    for attempt in range(25):
        try:
            with reaper.Reaper() as owner:
                owner.spawn(["true"])
                signal.setitimer(signal.ITIMER_REAL, 0.002 + attempt / 20_000)
                for _ in range(50):
                    owner.spawn([sleep, "20"])
                time.sleep(1)
        except KeyboardInterrupt:
            assert not reaper.find(TOKEN)


def exit_on_term(*command):
    import reaper

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with reaper.Reaper() as owner:
        owner.spawn(command)
        wait_for("a")


def shut_down_with_few_descriptors(spare):
    """Prints whether the job has gone, the report says so, and the path has gone."""
    import importlib
    import resource

    import reaper

    importlib.import_module("logging")  # No module can be loaded without a descriptor.
    owner = reaper.Reaper()
    scratch = owner.remove_after(f"{STAGE}/scratch")
    os.mkdir(scratch)
    owner.spawn("for i in $(seq 200); do sleep 100 & done; touch $STAGE/go.pid; wait", shell=True)
    wait_for("go")
    job = reaper.descendants(os.getpid())
    assert len(job) > 200
    in_use = len(os.listdir("/proc/self/fd")) - 1
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + int(spare), 100))
    try:
        owner.shutdown()
    except OSError:
        pass
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    ended = not any(process.is_alive() for process in job)
    print(ended, bool(owner.report and owner.report.ok), not os.path.exists(scratch))
    reaper.reap(job)


if __name__ == "__main__":
    kit.main()
