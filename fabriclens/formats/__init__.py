"""What other programs write, as records. The collectors and `inspect` share these readers."""
