"""The counters of a job's ports and GPUs, and which of them to read."""
