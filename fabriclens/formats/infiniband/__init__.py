"""What infiniband-diags and OpenSM print."""
