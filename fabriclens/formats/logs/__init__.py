"""A job's output, line by line."""
