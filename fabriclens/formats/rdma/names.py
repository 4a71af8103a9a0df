"""What an adapter's port is called."""


def nic_name(device: str, port: int) -> str:
    """Most adapters have one port, and go by the device's name alone."""
    return device if port == 1 else f"{device}/{port}"
