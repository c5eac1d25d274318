#!/bin/bash
#SBATCH --nodes=2
#SBATCH --job-name=train
# usage: sbatch train.sbatch COMMAND...    (with the Python that has reaper first on the PATH)

# Clear what earlier jobs of yours left on these nodes. Live jobs are spared.
srun --ntasks-per-node=1 python -m reaper sweep --preset all

# `run` ends whatever the command leaves behind, even if it is killed.
srun --ntasks-per-node=1 python -m reaper run -- "$@"
