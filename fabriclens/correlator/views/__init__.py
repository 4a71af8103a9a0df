"""Answers other than a verdict."""
