"""What `fabriclens agent` reads on a host or a Linux switch."""
