"""What Slurm's commands and slurmrestd report, from 21.08 on."""
