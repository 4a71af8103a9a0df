"""A rank that connects to its peer on a second thread, as NCCL does on its proxy thread."""

import ctypes
import os
import socket
import struct
import threading
import time
from pathlib import Path

THREADS_END = Path("/run/tmp/threads-end")
# rsockets: each connection is one queue pair.
rdma = ctypes.CDLL("librdmacm.so.1")


def address(host, port):
    return struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton(host)), 16


def bound(*place):
    descriptor = rdma.rsocket(socket.AF_INET, socket.SOCK_STREAM, 0)
    assert not rdma.rbind(descriptor, *address(*place))
    return descriptor


def proxy():
    listening = Path("/run/tmp/listening")
    if os.environ["RANK"] == "0":
        assert not rdma.rlisten(listener := bound("10.80.0.1", 18700), 1)
        listening.touch()
        assert rdma.raccept(listener, None, None) >= 0
    else:
        while not listening.exists():
            time.sleep(0.2)
        assert not rdma.rconnect(bound("10.80.0.2", 0), *address("10.80.0.1", 18700))
    while not THREADS_END.exists():
        time.sleep(0.2)


Path(f"/run/tmp/rank{os.environ['RANK']}").write_text(str(os.getpid()))
threading.Thread(target=proxy).start()
time.sleep(3600)
