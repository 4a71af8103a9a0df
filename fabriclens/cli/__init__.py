"""One file per command. Commands parse and print, and import heavy modules only when run."""
