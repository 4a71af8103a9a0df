"""Records, verdicts, names and units: the vocabulary of every other layer."""
