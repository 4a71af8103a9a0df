"""Incidents, the outbox, and the destinations."""
