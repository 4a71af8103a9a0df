"""What ran where."""
