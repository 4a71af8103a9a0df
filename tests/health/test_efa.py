"""A cluster on AWS, as the agent reports it: no cables, no switches, and some retransmits all the time."""

from itertools import pairwise

import pytest

from fabriclens.model.questions.queries import NodesQuery, WhyQuery
from tests.correlator.scenes import roots
from tests.support import T0, store

HOSTS, NICS = [f"p5-{n}" for n in range(1, 7)], ("rdmap79s0", "rdmap80s0", "rdmap81s0", "rdmap82s0")
LOSSY, SECONDS = range(400, 700), 1000


def record(backend, lossy=None, gone=None):
    def sample(host, nic, t):
        pace = 0.5 if lossy and t in LOSSY else 1
        resent = 300_000 if (host, nic) == lossy and t in LOSSY else 40
        traffic = {"tx_bytes": 8e10 * pace, "rx_bytes": 8e10 * pace, "tx_packets": 1e7 * pace, "gbps": 200}
        losses = {"rx_discards": 0, "retransmits": resent, "ack_timeouts": 0, "unresponsive_peers": 0}
        return {"ts": T0 + t + 10, "interval_s": 10, "device": host, "port": nic} | traffic | losses

    step, ends = {"job": "7", "step": "0", "start": T0}, [0]
    while ends[-1] < SECONDS:
        ends.append(ends[-1] + (4 if lossy and ends[-1] in LOSSY else 2))
    ports = [(host, nic) for host in HOSTS for nic in NICS if (host, nic) != gone]
    store(
        backend,
        devices=[{"device": host, "role": "host"} for host in HOSTS],
        ports=[{"device": host, "port": nic} for host, nic in ports],
        jobs=[{"job": "7", "start": T0, "end": T0 + SECONDS}],
        steps=[step | {"end": T0 + SECONDS}],
        placements=[
            step | {"rank": rank, "host": host, "nic": nic} for rank, (host, nic) in enumerate(ports)
        ],
        iterations=[
            {"job": "7", "step": "0", "ts": T0 + end, "duration_s": end - start}
            for start, end in pairwise(ends)
        ],
        port_samples=[sample(host, nic, t) for host, nic in ports for t in range(0, SECONDS, 10)],
    )


@pytest.mark.slow
@pytest.mark.parametrize("lossy", [None, ("p5-3", "rdmap80s0")])
def test_a_nic_that_resends_far_more_than_usual_is_named(backend, lossy):
    record(backend, lossy)
    verdict = backend.why("7", WhyQuery())
    expected = ("slow", [("link_errors", "p5-3 rdmap80s0")]) if lossy else ("healthy", [])
    assert (verdict.status, roots(verdict)) == expected


def test_check_passes_sound_nodes_and_notices_a_missing_device(backend):
    record(backend, gone=("p5-2", "rdmap81s0"))
    nodes = backend.nodes(NodesQuery(at=T0 + SECONDS)).nodes
    assert [(node.node, node.reason) for node in nodes if node.status != "ok"] == [
        ("p5-2", "it has 3 links up, and nodes like it have 4")
    ]
