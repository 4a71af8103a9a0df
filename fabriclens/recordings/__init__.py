"""Records in bulk: checking them, and reading and writing recording folders."""
