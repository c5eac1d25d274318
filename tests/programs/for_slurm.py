"""The job steps of real/test_slurm.py."""

import os

import common
import kit
from kit import TOKEN, daemon, idle, title, wait_for


def leak(name, text=None):
    """Leaves a daemon, which closes its streams so that the step can end. `text` is its title."""
    if daemon():
        os.closerange(0, 3)
        if text:
            title(text)
        idle(name)
    wait_for(name)


def leak_and_stay(*_):
    leak("live-daemon")
    leak("live-retitled", f"{TOKEN}::live")
    idle("live")


def leak_two(*_):
    leak("plain")
    leak("retitled", f"{TOKEN}::ended")


def leak_one(name, *_):
    leak(name)


def leak_vllm(*_):
    leak("plain")
    leak("server", "VLLM::APIServer_0")
    leak("worker", "VLLM::EngineCore")


def stay_beside_an_orphan(*_):
    """The orphan keeps the step's streams open."""
    common.leave_daemon("orphan")
    idle("task")


def leave_a_daemon_on_each_node():
    node = os.environ["SLURMD_NODENAME"]
    common.leave_daemon(node)
    wait_for(node)


if __name__ == "__main__":
    kit.main()
