"""The node's ports, addresses, neighbours and queue pairs."""
