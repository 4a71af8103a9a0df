"""Polls that hold running totals."""

import pytest

from fabriclens.correlator.detection.fabric_faults import find_trouble
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.timegrid import TimeGrid
from fabriclens.correlator.topology.graph import Port
from fabriclens.model.records import KINDS
from fabriclens.store import digests
from fabriclens.store.measures import PORTS
from fabriclens.store.queries.health import read_recent_gpus
from fabriclens.store.rollups import rollup_statements
from tests.support import T0, dump, store

BUSY, QUIET = Port("n1", "eth0"), Port("n1", "eth1")
FULL_BYTES = 125 * 10**9  # 10 s at 100 Gb/s
TOTALS = {"tx_bytes": 10**9, "rx_packets": 10**5, "rx_errors": 5000, "link_downs": 3}


def polls(port, at=(), **then):
    usual = {
        "interval_s": 10,
        "gbps": 100,
        "tx_bytes": 1000,
        "rx_packets": 1,
        "rx_errors": 0,
        "link_downs": 0,
    }
    return [
        usual | {"ts": T0 + end, "device": port.device, "port": port.name} | (then if end in at else {})
        for end in range(10, 601, 10)
    ]


def errors_read(backend, port=QUIET):
    cluster, grid = (
        ClusterSnapshot(backend.engine, "default", T0, T0 + 600),
        TimeGrid.even(T0, T0 + 600, 10, 60),
    )
    readings = cluster.read_ports([port], grid, ["rx_errors"])
    return readings.values["rx_errors"] @ (readings.end - readings.start)


@pytest.mark.slow
@pytest.mark.both_engines
def test_one_impossible_port_takes_the_whole_poll_from_every_reader(backend, monkeypatch):
    # The ports of a poll may come in several requests, and the telling one last.
    store(
        backend, port_samples=[*polls(QUIET, [300], **TOTALS), *polls(Port("n2", "eth0"), [300], rx_errors=7)]
    )
    store(
        backend,
        gpu_samples=[
            {"ts": T0 + at, "host": "n1", "gpu": "0", "ecc_errors": at % 2 ^ 1} for at in (291, 300)
        ],
    )
    store(backend, port_samples=polls(BUSY, [300], tx_bytes=30 * FULL_BYTES))
    engine, bucket = backend.engine, T0 // 900
    assert (errors_read(backend), errors_read(backend, Port("n2", "eth0"))) == (0, pytest.approx(7))
    assert list(find_trouble(ClusterSnapshot(engine, "default", T0, T0 + 600), (T0, T0 + 600))) == []
    assert [gpu.ecc_at for gpu in read_recent_gpus(engine, "default", T0, T0 + 600)] == [None]
    monkeypatch.setattr(digests, "MIN_SAMPLES", 1)
    for is_digested in (False, True):
        summaries = ClusterSnapshot(engine, "default", T0, T0 + 600).summaries
        assert summaries.digests[bucket].is_whole == is_digested
        assert summaries.read(PORTS, [BUSY, QUIET], frozenset([bucket])).high("tx_bytes").tolist() == [
            100,
            100,
        ]
        digests.renew_digests(engine, "default", 0, 2**40)
    assert str(30 * FULL_BYTES) in dump(backend)["port_samples"]
    for member in engine.members():
        stored = member.role.stored("port_samples")
        for statement in rollup_statements(engine, KINDS["port_samples"], stored, stored, bucket):
            member.execute(statement)
    rolled = engine.query("SELECT sum(rx_errors) AS errors FROM port_samples WHERE source LIKE '%~1m'", {})
    assert rolled["errors"].to_pylist() == [7]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("at", "telling", "kept"),
    [
        ([300], {"tx_bytes": 2 * FULL_BYTES}, True),
        ([300], {"tx_bytes": 3 * FULL_BYTES}, True),
        ([100, 200, 300], {"tx_bytes": 500 * FULL_BYTES}, False),
        ([300], {"pause_sent_s": 900}, False),
        ([300], {"link_downs": 900}, False),
        ([300], {"tx_bytes": 100 * FULL_BYTES, "gbps": None}, False),
        ([300], {"tx_bytes": FULL_BYTES, "gbps": 0}, True),
        (range(30, 601, 30), {"tx_bytes": 3 * FULL_BYTES}, True),
        (range(30, 601, 30), {"tx_bytes": 10**5 * FULL_BYTES}, False),
    ],
    ids=[
        "two refreshes",
        "three refreshes",
        "three glitches",
        "pauses",
        "falls",
        "no speed",
        "fell",
        "cached or wrong speed",
        "many glitches",
    ],
)
def test_what_gives_a_poll_away(backend, at, telling, kept):
    store(backend, port_samples=[*polls(BUSY, at, **telling), *polls(QUIET, [300], **TOTALS)])
    assert errors_read(backend) == pytest.approx(5000 * kept)
