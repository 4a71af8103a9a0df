"""What the API and the commands answer with."""
