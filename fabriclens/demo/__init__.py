"""The recordings and scenes that `fabriclens demo` shows."""
