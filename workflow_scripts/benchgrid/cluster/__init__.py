"""What a job asks Slurm for, and what became of it."""
