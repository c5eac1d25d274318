"""What a timed job is. Each contender does it once, checks the outcome, and returns the milliseconds."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import node
import reaper

Contender = Callable[[], float]


@dataclass
class Job:
    name: str
    ours: Contender
    peer_name: str = ""
    peer: Contender | None = None
    floor: Contender | None = None


def timed(action: Callable[[], object], expected: object = None) -> float:
    began = time.perf_counter()
    answer = action()
    took = (time.perf_counter() - began) * 1000
    assert expected is None or answer == expected, "the contenders disagree"
    return took


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout


def members(root: int) -> list[int]:
    return [root, *(process.pid for process in reaper.descendants(root))]


@contextmanager
def tree(count: int, *words: str) -> Iterator[list[int]]:
    pids = members(node.crowd(count, "tree", *words))
    assert len(pids) == count
    yield pids
    reaper.reap(pids[0])
    node.settle(pids)


def on_fresh(start: Callable[[], int], contender: Callable[[int], float]) -> Contender:
    def once() -> float:
        pids = members(start())
        time.sleep(0.03)
        took = contender(pids[0])
        node.settle(pids)
        return took

    return once
