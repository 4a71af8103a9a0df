"""Episodes, for the whole cluster."""
