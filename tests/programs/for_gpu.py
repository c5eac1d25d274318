"""The programs of sweep/test_gpu.py. `minors` has a digit for each device that is held."""

import os

import common
import kit
from kit import STAGE, comm, idle


def open_devices(minors):
    for minor in minors:
        os.open(f"{STAGE}/nvidia{minor}", os.O_RDONLY)


def hold(name, minors):
    open_devices(minors)
    idle(name)


def hold_in_a_daemon(name, minors):
    open_devices(minors)
    common.leave_daemon(name)


def hold_as_a_monitor(name, minors):
    comm("nvidia-smi")
    hold(name, minors)


if __name__ == "__main__":
    kit.main()
