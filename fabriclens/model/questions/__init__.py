"""What can be asked of a data folder or a server."""
