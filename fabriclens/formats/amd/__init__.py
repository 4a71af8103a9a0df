"""What AMD's tools tell of its GPUs."""
