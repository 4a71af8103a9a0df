"""What NCCL and RCCL report, and PyTorch about them."""
