"""The use cases behind the CLI and the API, and the background loops."""
