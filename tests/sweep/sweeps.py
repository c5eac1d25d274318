"""What the tests of `sweep` share, besides fixtures."""

import os
import shlex


def of_step(job, **more):
    """The environment of a task that Slurm has started on this node."""
    return {"SLURM_JOB_ID": str(job), "SLURMD_NODENAME": os.uname().nodename, **more}


def audit_lines(log):
    """Each line's fields, with the verb under `did`."""
    lines = [shlex.split(line)[1:] for line in log.splitlines() if line[:1].isdigit()]
    return [dict(word.split("=", 1) if "=" in word else ("did", word) for word in words) for words in lines]
