"""What `collect` runs, once for the whole cluster."""
