import ctypes
import json
import os
import socketserver
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fabriclens.collectors.node.network.namespaces import network_of
from fabriclens.collectors.node.ras import Ras
from tests.collectors.helpers import started
from tests.formats.nccl_lines import ras_json, ras_text
from tests.requirements import require

CAP_SYS_ADMIN = 21
NCCL_LOADED = "7f00-7f10 r-xp 00000000 08:01 42   /usr/lib/libnccl.so.2.27.7\n"
# A rank 0 in a network namespace of its own, with a RAS that speaks only text.
IN_A_POD = """
import socket, sys
with socket.create_server(("127.0.0.1", 28028)) as server:
    print(flush=True)
    while True:
        with server.accept()[0] as client, client.makefile() as lines:
            lines.readline()
            client.sendall(b"ERROR: Unknown command\\n")
            lines.readline()
            client.sendall(sys.argv[1].encode())
"""


@pytest.fixture
def nccl(node):
    """A stand-in for RAS on a port of our own; a rank 0 names it."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            server.asked.append(self.rfile.readline())
            self.wfile.write(b"OK\n")
            server.asked.append(self.rfile.readline())
            self.wfile.write(json.dumps(server.report).encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.report = [], ras_json([5, 4, 5])
        server.listed_for = lambda uid, address="0100007F": [
            node.write(
                f"proc/{pid}/net/tcp",
                f"   0: {address}:{server.server_address[1]:04X} 00000000:0000 0A 00000000:00000000 "
                f"00:00000000 00000000 {uid:5} 0 1\n",
            )
            for pid in (100, 200)
        ]
        server.listed_for(os.getuid())
        node.process(100, RANK=0, NCCL_RAS_ADDR=f"localhost:{server.server_address[1]}")
        node.write("proc/100/maps", NCCL_LOADED)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def waiting(ras, now):
    return [(row["job"], row["rank"], row["state"]) for row in ras.read(now).records["rank_states"]]


def test_frozen_counts_and_missing_ranks_are_reported(node, nccl):
    ras = Ras(node.config, node.processes)
    assert [waiting(ras, 0), waiting(ras, 60)] == [[], [("7", 0, "waiting"), ("7", 2, "waiting")]]
    nccl.report = ras_json([9, 9], missing=[2])
    assert waiting(ras, 120) == [("7", 2, "unresponsive")]
    assert nccl.asked[:2] == [b"SET FORMAT json\n", b"STATUS\n"]


def test_an_answer_about_the_users_other_job_is_not_taken(node, nccl):
    node.process(200, job=8, RANK=0, NCCL_RAS_ADDR=f"localhost:{nccl.server_address[1]}")
    nccl.report = ras_json([9, 9], missing=[2])
    assert waiting(Ras(node.config, node.processes), 0) == [("7", 2, "unresponsive")]


def test_a_port_that_is_not_the_users_own_is_not_asked(node, nccl):
    nccl.listed_for(os.getuid() + 1)
    assert (waiting(Ras(node.config, node.processes), 0), nccl.asked) == ([], [])


@pytest.mark.parametrize(
    ("uid", "address", "remedy"),
    [
        (os.getuid() + 1, "0100007F", "set NCCL_RAS_ADDR=localhost:PORT"),
        (os.getuid(), "0500000A", "not listen on the loopback; set NCCL_RAS_ADDR=localhost:"),
    ],
)
def test_a_ras_that_cannot_be_reached_is_a_limit_of_jobs_that_use_nccl(node, nccl, uid, address, remedy):
    nccl.listed_for(uid, address)
    [limit] = Ras(node.config, node.processes).read(0).limits
    assert remedy in limit
    node.write("proc/100/maps", "")
    assert (Ras(node.config, node.processes).read(0).limits, nccl.asked) == ([], [])


def test_a_ras_that_is_switched_off(node):
    node.process(100, RANK=0, NCCL_RAS_ENABLE=0)
    node.write("proc/100/maps", NCCL_LOADED)
    assert Ras(node.config, node.processes).read(0).limits == [
        "NCCL's RAS cannot be asked for job 7: the job switches it off; set NCCL_RAS_ENABLE=1."
    ]


def test_ras_is_asked_inside_a_pods_network_or_else_the_missing_right_is_named(node):
    require(not os.geteuid(), "root, to make a network namespace")
    report = ras_text("INCOMPLETE", "Rank 7 -- GPU 0 (NVML 3) managed by process 41 on node 10.0.0.2")
    pod = ("unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "-", sys.executable, "-S", "-c")
    with started(*pod, IN_A_POD, report, stdout=subprocess.PIPE) as rank:
        assert rank.stdout.readline()
        node.process(100, RANK=0)
        node.write("proc/100/maps", NCCL_LOADED)
        node.link("proc/100/net", f"/proc/{rank.pid}/net")
        node.link("proc/100/ns", f"/proc/{rank.pid}/ns")
        node.link("proc/self", "/proc/self")
        ours = network_of(Path("/proc/thread-self"))

        assert waiting(Ras(node.config, node.processes), 0) == [("7", 7, "unresponsive")]
        assert network_of(Path("/proc/thread-self")) == ours

        def without_the_right():
            # Capabilities belong to a thread.
            header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
            assert not ctypes.CDLL(None).capget(header, sets)
            sets[0] &= ~(1 << CAP_SYS_ADMIN)
            assert not ctypes.CDLL(None).capset(header, sets)
            return Ras(node.config, node.processes).read(0).limits

        with ThreadPoolExecutor(1) as thread:
            [limit] = thread.submit(without_the_right).result()
        assert "AmbientCapabilities=CAP_SYS_ADMIN" in limit
