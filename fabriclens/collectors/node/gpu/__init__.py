"""The node's GPUs."""
