"""Sources of records, and the loop that runs them."""
