"""A tenant's view of the network: only the hosts' NICs are known."""

import pytest

from fabriclens.model.questions.queries import WhyQuery
from tests.correlator.scenes import roots
from tests.support import T0, store

SLOW = range(200, 400)
STORM, HELD_BACK, UNEXPLAINED = [("pfc_storm", "n2 eth0")], [("congestion", "")], [("unexplained", "")]


@pytest.mark.parametrize(
    ("pauses", "when", "found"),
    [
        ({"pause_sent_s": 6}, SLOW, STORM),
        ({"pause_sent_frames": 40_000}, SLOW, STORM),
        ({"pause_received_s": 6}, SLOW, HELD_BACK),
        ({"pause_sent_s": 0.5, "pause_received_s": 6}, SLOW, HELD_BACK),
        ({"pause_sent_s": 6}, range(450, 550), UNEXPLAINED),
        ({"pause_received_s": 6}, range(450, 550), UNEXPLAINED),
        ({"cnp_received": 50_000}, SLOW, HELD_BACK),
        ({"rx_errors": 5000, "rx_packets": 2 * 10**6}, SLOW, [("link_errors", "n2 eth0")]),
    ],
)
def test_what_one_nic_counts_while_the_job_is_slow(backend, pauses, when, found):
    assert roots(counted_by_one_nic(backend, pauses, when)) == found


def test_one_senders_retransmits_accuse_neither_end_of_its_path(backend):
    verdict = counted_by_one_nic(backend, {"retransmits": 5000, "unresponsive_peers": 0}, SLOW)
    assert roots(verdict) == [("link_errors", "")]
    [finding] = verdict.findings
    assert [str(other.location) for other in finding.alternatives] == ["n2 eth0", "n1 eth0", "n3 eth0"]
    assert finding.action.startswith("Test n2 eth0 against two other hosts")


def counted_by_one_nic(backend, pauses, when):
    own, span, hosts = {"job": "1", "step": "0"}, {"start": T0, "end": T0 + 600}, ("n1", "n2", "n3")
    ends = [*range(2, 201, 2), *range(204, 401, 4), *range(402, 601, 2)]
    store(
        backend,
        jobs=[{"job": "1", **span}],
        placements=[own | span | {"host": host, "rank": n, "nic": "eth0"} for n, host in enumerate(hosts)],
        iterations=[own | {"ts": T0 + end, "duration_s": 4 if end - 1 in SLOW else 2} for end in ends],
        port_samples=[
            {"ts": T0 + end, "interval_s": 10, "device": host, "port": "eth0", "tx_bytes": 10**10}
            | {name: amount * (host == "n2" and end - 1 in when) for name, amount in pauses.items()}
            for end in range(10, 601, 10)
            for host in hosts
        ],
    )
    return backend.why("1", WhyQuery())
