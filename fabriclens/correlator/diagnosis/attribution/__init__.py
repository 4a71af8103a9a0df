"""Which suspects cost a step time, how much, and how sure that is. docs/method.md has the statistics."""
