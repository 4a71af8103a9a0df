"""Where the time between a log's first and last step went: pauses, slower stretches and waits for data."""
