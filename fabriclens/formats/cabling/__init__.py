"""Cables, as neighbours report them and as plans want them."""
