"""Passive checks of nodes from their recent telemetry, and what Slurm is told of them."""
