"""Reach the loopback of a process that has a network namespace of its own, as in a pod."""

import ctypes
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CLONE_NEWNET = 0x40000000


def network_of(process: Path) -> str:
    """`process` is its folder in /proc. Empty where the agent may not look."""
    try:
        return str((process / "ns/net").readlink())
    except OSError:
        return ""


def socket_beside(process: Path, family: socket.AddressFamily) -> socket.socket:
    """A TCP socket in its namespace. Raises PermissionError if that is another, and may not be entered."""
    if network_of(process) == network_of(process.parent / "self"):
        return socket.socket(family)

    def from_inside() -> socket.socket:
        with (process / "ns/net").open("rb") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return socket.socket(family)

    # Only this thread moves, and it ends at once. The socket stays where it was made.
    with ThreadPoolExecutor(1) as visitor:
        return visitor.submit(from_inside).result()
