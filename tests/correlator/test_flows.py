from fabriclens.correlator.views.flows import udp_source_port
from fabriclens.model.questions.queries import RunQuery
from tests.support import T0, store

STEP = {"job": "1", "step": "0", "start": T0}


def pair(rank, qp, peer_qp, **more):
    return (
        STEP
        | {
            "host": f"n{rank}",
            "nic": "mlx5_0",
            "rank": rank,
            "pid": 100,
            "qp": qp,
            "peer_qp": peer_qp,
            "transport": "roce",
        }
        | more
    )


def flows(backend, pairs, ranks=4, **records):
    placements = [STEP | {"host": f"n{rank}", "rank": rank} for rank in range(ranks)]
    store(backend, jobs=[{"job": "1", "start": T0}], placements=placements, queue_pairs=pairs, **records)
    return backend.flows("1", RunQuery())


def matches(answer):
    return [
        (flow.match, flow.peer and flow.peer.rank, [end.rank for end in flow.candidates])
        for flow in answer.flows
    ]


TIED = [pair(0, 5, 6), pair(1, 6, 5), pair(2, 5, 6), pair(3, 6, 5)]


def test_the_udp_port():
    assert [udp_source_port(813, 814), udp_source_port(0x123456, 0xABCDEF)] == [55614, 50120]


def test_a_unique_match_with_its_address_from_the_log_and_its_counters(backend):
    sample = {"interval_s": 5, "nic": "mlx5_0", "counter": 1, "pid": 100, "retransmits": 2}
    samples = [sample | {"ts": T0 + t, "host": "n0", "qp": 813} for t in (5, 10)] + [
        sample | {"ts": T0 + 5, "host": "n1"}
    ]
    pairs = [
        pair(0, 813, 814),
        pair(1, 814, 813, transport="infiniband"),
        pair(0, 813, None, ip="10.0.0.1", pid=3, source="log"),
    ]
    first, second = flows(backend, pairs, ranks=2, qp_samples=samples).flows
    assert (first.match, first.peer.rank, first.source.ip, first.source.pid, first.udp_source_port) == (
        "certain",
        1,
        "10.0.0.1",
        100,
        55614,
    )
    assert [(f.counters, f.counters_of) for f in (first, second)] == [
        ({"retransmits": 4}, "qp"),
        ({"retransmits": 2}, "process"),
    ]
    assert second.udp_source_port is None


def test_a_tie_stays_ambiguous(backend):
    assert matches(flows(backend, TIED)) == [("ambiguous", None, [1, 3]), ("ambiguous", None, [0, 2])] * 2


def test_nccls_connections_break_a_tie(backend):
    connections = [STEP | {"src_rank": 0, "dst_rank": 3}, STEP | {"src_rank": 1, "dst_rank": 2}]
    assert matches(flows(backend, TIED, connections=connections)) == [
        ("inferred", peer, []) for peer in (3, 2, 1, 0)
    ]


def test_two_queue_pairs_that_may_each_be_connected_to_itself_are_no_flow(backend):
    assert (
        matches(flows(backend, [pair(0, 7, 7), pair(1, 7, 7)], ranks=2)) == [("ambiguous", None, [0, 1])] * 2
    )


def test_with_a_host_unseen_no_match_is_certain(backend):
    answer = flows(backend, [*TIED[:2], pair(1, 8, 9)], ranks=3)
    assert matches(answer) == [("inferred", 1, []), ("inferred", 0, []), ("unknown", None, [])]
    assert "n2" in answer.blind_spots[0]
