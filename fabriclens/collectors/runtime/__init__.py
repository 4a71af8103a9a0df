"""What runs collectors and delivers their records."""
