"""What `fabriclens collect` reads from the job scheduler."""
