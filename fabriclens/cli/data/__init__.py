"""Commands that make, read and move records."""
