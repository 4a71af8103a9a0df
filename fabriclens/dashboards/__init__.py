"""The dashboard. Each page is a function from its address to components."""
