"""The programs of sweep/test_paths.py."""

import os

import common
import kit
from kit import STAGE, daemon, idle, libc


def map_and_close(path):
    descriptor = os.open(path, os.O_RDONLY)
    libc.mmap(None, 1, 1, 1, descriptor, 0)  # One byte, PROT_READ and MAP_SHARED
    os.close(descriptor)


def hold_open(path, *_):
    with open(path):
        idle("a")


def hold_as_working_directory(path, *_):
    os.chdir(os.path.dirname(path))
    idle("a")


def hold_mapped(path, *_):
    map_and_close(path)
    idle("a")


def hold_mapped_under_a_deleted_name(path, *_):
    os.link(path, f"{STAGE}/x")
    map_and_close(f"{STAGE}/x")
    os.unlink(f"{STAGE}/x")
    idle("a")


def hold_bound(path, *_):
    import socket

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{path}.sock")
        server.listen()
        idle("a")


def hold_bound_under_another_name(path, *_):
    import socket

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{STAGE}/x")
        os.rename(f"{STAGE}/x", f"{path}.sock")
        idle("a")


def hold_open_in_the_last_thread(path, *_):
    import threading

    with open(path):
        threading.Thread(target=idle, args=["a"]).start()
        libc.pthread_exit(0)


def dig(levels):
    for _ in range(int(levels)):
        os.mkdir("down")
        os.chdir("down")


def leave_a_worker_that_holds(*paths):
    if daemon():
        for path in paths:
            os.open(path, os.O_RDONLY)
        common.titled("a", "VLLM::EngineCore")


def make_and_close_two_segments():
    from multiprocessing.shared_memory import SharedMemory

    for _ in range(2):
        SharedMemory(create=True, size=1).close()
    common.waiter("a")


if __name__ == "__main__":
    kit.main()
