"""From suspects to a verdict."""
