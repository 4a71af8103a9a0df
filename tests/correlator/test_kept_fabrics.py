import pytest

from fabriclens.correlator.topology import history
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.topology.history import fabric_of
from tests.support import T0, store

LINK = {"device": "n1", "port": "eth0", "peer_device": "leaf1", "peer_port": "swp1", "observed": T0}


def kept(lens, start=T0):
    return fabric_of(lens.engine, "default", start, start + 100)


@pytest.mark.both_engines
def test_a_fabric_is_shared_until_a_fact_in_its_window_differs(lens):
    address = {"device": "n1", "port": "eth0", "ip": "10.0.0.1", "start": T0 - 10, "end": T0 + 50}
    store(lens, links=[LINK], addresses=[address])
    first = kept(lens)
    assert kept(lens, T0 + 1) is first
    assert kept(lens, T0 + 60).at(T0 + 60).topology.addresses == {}
    store(lens, links=[LINK | {"gbps": 100, "observed": T0 + 1}])
    assert kept(lens).at(T0).topology.nominal_gbps[Port("n1", "eth0")] == 100
    store(lens, placements=[{"job": "1", "step": "0", "host": "n9", "start": T0}])
    assert "n9" in kept(lens).hosts


def test_a_large_fabric_outlasts_its_facts_being_reported_again(lens, monkeypatch):
    monkeypatch.setattr(history, "MANY_FACTS", 1)
    monkeypatch.setattr(history, "DISPUTES_WAIT_S", 1e9)
    store(lens, links=[LINK])
    first = kept(lens)
    store(lens, links=[LINK | {"observed": T0 + 60}])
    assert kept(lens) is first
    store(lens, links=[LINK | {"peer_port": "swp2", "start": T0 + 70}])
    assert kept(lens).at(T0 + 80).topology.peers[Port("n1", "eth0")] == Port("leaf1", "swp2")
