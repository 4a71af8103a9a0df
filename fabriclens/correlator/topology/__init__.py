"""What is cabled to what, and the routes."""
