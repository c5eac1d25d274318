"""The programs of job/test_find.py."""

import os
import sys
import time

import kit
from kit import TOKEN, child, comm, deaf, idle, libc, ready, wait_for


def look_for_own_lineage(*_):
    import psutil
    import reaper

    lineage = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    assert reaper.find(TOKEN) == []
    assert not lineage & {process.pid for process in reaper.find()}


def end_the_main_thread(*_):
    import threading

    deaf()
    threading.Thread(target=idle).start()
    ready("a")
    libc.pthread_exit(0)


def parent_of_a_zombie():
    if child():
        comm(TOKEN)
        ready("zombie")
        os._exit(0)
    idle("parent")


def tree(shape):
    """`shape` is a list of subtrees, each of which is such a list."""
    import ast
    import threading

    def grow(name, subtrees):
        def start(number, subtree):
            if child():
                grow(f"{name}.{number}", subtree)
            if number % 2:
                time.sleep(100)  # A child is listed under the thread that started it.

        for number, subtree in enumerate(subtrees):
            threading.Thread(target=start, args=(number, subtree)).start()
            wait_for(f"{name}.{number}")
        idle(name)

    grow("root", ast.literal_eval(shape))


def import_on_another_system():
    import importlib

    sys.platform = "darwin"
    importlib.import_module("reaper")


if __name__ == "__main__":
    kit.main()
