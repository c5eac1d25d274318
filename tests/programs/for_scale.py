"""The programs of job/test_scale.py."""

import time

import kit
from kit import idle, ready


def reap_and_count(root):
    import reaper

    report = reaper.reap(int(root))
    print(report.ok, len(report.graceful))


def many_threads():
    """Every hundredth of the 2000 starts a child."""
    import subprocess
    import threading

    def work(number):
        if number % 100 == 0:
            ready(str(number), subprocess.Popen(["sleep", "100"]).pid)
        time.sleep(100)

    threading.stack_size(1 << 18)
    for number in range(2000):
        threading.Thread(target=work, args=[number]).start()
    idle("root")


if __name__ == "__main__":
    kit.main()
