"""What an adapter's port is called."""

DATA_DIRECT_SUFFIX = "_dma"
"""NCCL calls an adapter's Data Direct path mlx5_0_dma. Its port on the fabric is that of mlx5_0."""


def nic_name(device: str, port: int) -> str:
    """Most adapters have one port, and go by the device's name alone."""
    return device if port == 1 else f"{device}/{port}"
