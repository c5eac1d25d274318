#!/bin/bash
#SBATCH --nodes=2
#SBATCH --job-name=train
# usage: sbatch train.sbatch COMMAND...    (with the Python that has reaper first on the PATH)

# Clear what earlier jobs of yours left on these nodes. Live jobs, services and logins are spared.
srun --ntasks-per-node=1 python -m reaper sweep --preset all

# `run` passes each of Slurm's signals on once, leaves the save all of Slurm's KillWait, and ends whatever
# the command leaves behind.
srun --ntasks-per-node=1 python -m reaper run -- "$@"
