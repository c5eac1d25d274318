"""Checks what importing reaper does. It uses no kit, whose own imports would hide reaper's."""

import _signal
import os
import sys


def handlers_and_descriptors():
    return [_signal.getsignal(number) for number in range(1, 32)], os.listdir("/proc/self/fd")


def main():
    modules, before = set(sys.modules), handlers_and_descriptors()
    from reaper import Reaper

    Reaper()
    assert not {"logging", "re", "subprocess", "threading", "typing"} & (set(sys.modules) - modules)
    assert handlers_and_descriptors() == before
    assert len(os.listdir("/proc/self/task")) == 1
    with open(f"/proc/self/task/{os.getpid()}/children") as children:
        assert not children.read()


if __name__ == "__main__":
    main()
