"""The use cases that begin with a user's files."""
