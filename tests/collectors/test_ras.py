import json
import os
import socketserver
import threading

import pytest

from fabriclens.collectors.node.ras import Ras
from tests.formats.nccl_lines import ras_json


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
        server.listed_for = lambda uid: node.write(
            "proc/net/tcp",
            f"   0: 0100007F:{server.server_address[1]:04X} 00000000:0000 0A 00000000:00000000 "
            f"00:00000000 00000000 {uid:5} 0 1\n",
        )
        server.listed_for(os.getuid())
        node.process(100, RANK=0, NCCL_RAS_ADDR=f"localhost:{server.server_address[1]}")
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
