"""The runner: a coordinator, which Slurm starts for an attempt, and a worker on each of its nodes."""
