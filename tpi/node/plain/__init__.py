"""Plain jobs, which people submit with sbatch, srun or salloc. They have no runner, so the nodes do its part."""
