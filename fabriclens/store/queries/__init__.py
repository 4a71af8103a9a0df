"""Everything that is read from the store."""
