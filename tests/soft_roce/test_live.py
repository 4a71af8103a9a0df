"""The RDMA collectors on a real kernel, against what iproute2 says of the same queue pairs."""

import json
import os

import pytest

from fabriclens.model.questions.queries import RunQuery
from tests.soft_roce import machine
from tests.support import store

pytestmark = pytest.mark.skipif(not os.environ.get("FABRICLENS_SOFT_ROCE"), reason="run `make soft-roce`")


def test_live_queue_pairs_become_flows(tmp_path, backend):
    assert not machine.missing()
    console = machine.run_guest(tmp_path)
    result = tmp_path / "out/read.json"
    assert result.exists() and result.stat().st_size, console[-3000:]
    read = json.loads(result.read_text())
    records = read["records"]

    connected = [pair for pair in records["queue_pairs"] if pair["peer_qp"]]
    ours = {(p["nic"], p["qp"], p["peer_qp"], p["state"]): p["pid"] for p in connected}
    tools = {(q["ifname"], q["lqpn"], q["rqpn"], q["state"]): q["pid"] for q in read["by_rdma_tool"]}
    assert ours.keys() == tools.keys()
    assert set(ours.values()) == {*read["pids"], *read["workers"]}
    # For job 9's workers the kernel names a thread, and for the others their process.
    assert {pid for pair, pid in ours.items() if pid != tools[pair]} == set(read["workers"])
    for placements in (records["placements"], read["after_threads"]["placements"]):
        assert sorted((p["rank"], p["host"], p["nic"]) for p in placements if p["job"] == "9") == [
            (0, "guest", "rxe0"),
            (1, "guest", "rxe1"),
        ]
    assert "the threads that made them have ended" in read["after_threads"]["limits"][-1]
    assert {(row["port"], row["ip"]) for row in records["addresses"]} == {
        ("va", "10.80.0.1"),
        ("vb", "10.80.0.2"),
    }
    assert [row["port"] for row in records["port_samples"] if row["tx_packets"] > 0] == ["va", "vb"]

    start = {"start": records["port_samples"][0]["ts"] - 60}
    records["placements"] = [row | start for row in records["placements"]]
    store(backend, jobs=[{"job": job} | start for job in "789"], **records)
    # Those of rping and of job 9 have equal numbers, and are told apart by their addresses.
    for job in "789":
        flows = backend.flows(job, RunQuery()).flows
        assert [(f.source.rank, f.source.nic, f.match, f.peer.rank, f.peer.nic) for f in flows] == [
            (0, "rxe0", "certain", 1, "rxe1"),
            (1, "rxe1", "certain", 0, "rxe0"),
        ]
        assert flows[0].udp_source_port == flows[1].udp_source_port >= 0xC000
