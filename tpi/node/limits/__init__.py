"""Users' and teams' limits and shares, as Slurm's own accounts, associations and QOS."""
