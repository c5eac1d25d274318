import subprocess
import sys

import pytest
from slurm_cluster import Cluster, shell
from stage import ROOT


@pytest.fixture
def cluster(stage):
    """The mounts are private to the sandbox."""
    covered = ["/run", "/etc/slurm", "/opt", "/var/log"]
    if any(
        str(ROOT).startswith(f"{folder}/") or sys.base_prefix.startswith(f"{folder}/") for folder in covered
    ):
        covered.remove("/opt")
    for folder in covered:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "cluster", folder], check=True)
    # Slurm's look-ups do not count 127.0.0.1.
    shell("PATH=$PATH:/usr/sbin ip address add 127.0.0.2/8 dev lo")
    yield Cluster(stage)
    stage.clear()
    shell("PATH=$PATH:/usr/sbin ip address delete 127.0.0.2/8 dev lo")
    subprocess.run(["umount", "--lazy", *covered], check=True)
