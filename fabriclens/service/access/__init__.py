"""What a caller may see of other people's jobs."""
