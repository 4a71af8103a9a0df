"""Switches, cables, and what a site already collects."""
