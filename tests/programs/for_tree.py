"""The programs of cli/test_tree.py."""

import os

import common
import kit
from kit import TOKEN, child


def trainer(*_):
    """Four ranks with two loaders each, and a child whose title is hard to print."""
    os.setsid()
    for rank in range(4):
        if child():
            for loader in range(2):
                if child():
                    common.titled(f"loader{rank}{loader}", "loader")
            common.titled(f"rank{rank}", f"trainer --rank {rank}")
    if child():
        common.titled("wide", "\x1b[31m" + "日" * 60)
    common.titled("root", TOKEN)


if __name__ == "__main__":
    kit.main()
