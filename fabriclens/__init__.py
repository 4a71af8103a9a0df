"""Why is my job slow? Vendor-neutral answers for GPU clusters."""

__version__ = "0.1.0"
