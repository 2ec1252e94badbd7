"""Running scripts: sweeps here or on Slurm, smoke runs, and recorded demonstrations."""
