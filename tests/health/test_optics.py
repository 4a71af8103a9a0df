"""`check` warns of a link that is getting worse, and leaves alone one that has always been so."""

import pytest

from fabriclens.model.questions.queries import NodesQuery
from tests.support import T0, store

HOSTS, MINUTES = [f"node{n}" for n in range(1, 6)], 60
SOUND = {"fec_corrected": 200, "rx_power_mw": 1.0, "rx_bytes": 6e11, "gbps": 400}


def climbing(minute):
    return {"fec_corrected": 200 * 10 ** (minute / 12)}


def fading(minute):
    return {"rx_power_mw": 10 ** (-minute / 100)}


def problems(backend, change, at=("node3 eth0",)):
    """`change` gives what differs at these ports in each minute."""
    cables = [(host, "eth0", "leaf1", f"swp{host[-1]}") for host in HOSTS]
    ends = [end for cable in cables for end in (cable[:2], cable[2:])]
    store(
        backend,
        devices=[{"device": host, "role": "host"} for host in HOSTS],
        links=[dict(zip(("device", "port", "peer_device", "peer_port"), it, strict=True)) for it in cables],
        port_samples=[
            {"ts": T0 + 60 * minute, "interval_s": 60, "device": device, "port": port}
            | SOUND
            | (change(minute) if f"{device} {port}" in at else {})
            for minute in range(1, MINUTES + 1)
            for device, port in ends
        ],
    )
    answer = backend.nodes(NodesQuery(at=T0 + 60 * MINUTES))
    assert answer.drainable == []
    return [(node.node, p.check, p.severity, p.text) for node in answer.nodes for p in node.problems]


@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("change", "at", "words"),
    [
        (climbing, "node3 eth0", "FEC at node3 eth0 repairs"),
        (lambda minute: climbing(minute) | {"rx_bytes": 0}, "node3 eth0", "FEC at node3 eth0 repairs"),
        (fading, "leaf1 swp3", "the light at leaf1 swp3 is 4.0 dB weaker than 30 min earlier"),
    ],
    ids=["fec", "fec while idle", "light at the switch"],
)
def test_a_link_that_gets_worse_is_a_warning(backend, change, at, words):
    [(*found, text)] = problems(backend, change, [at])
    assert found == ["node3", "link_fading/eth0", "warning"]
    assert words in text


@pytest.mark.parametrize(
    "change",
    [
        lambda _: {"fec_corrected": 10**7, "rx_power_mw": 0.1},
        lambda minute: {"fec_corrected": 10**7, "rx_bytes": 6e11 if minute < 45 else 1000},
        lambda minute: {"fec_corrected": 10**7} if minute > 45 else {"fec_corrected": 10**4, "rx_bytes": 6e8},
        lambda minute: {"fec_corrected": 20_000 * (minute > 45)},
        lambda minute: {"fec_corrected": 10**7} if minute > 45 else {"fec_corrected": None},
    ],
    ids=["dim but steady", "gone idle", "grown busy", "still next to none", "no past"],
)
def test_its_look_alikes_are_left_alone(backend, change):
    assert problems(backend, change) == []


def test_what_all_links_do_at_once_is_no_ones_fault(backend):
    everywhere = [f"{host} eth0" for host in HOSTS]
    assert problems(backend, lambda minute: climbing(minute) | fading(minute), everywhere) == []
