"""The archive of `doctor --bundle`."""
