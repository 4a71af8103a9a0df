"""What NVIDIA's tools and driver report."""
