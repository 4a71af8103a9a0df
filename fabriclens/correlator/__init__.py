"""From stored records to verdicts."""
