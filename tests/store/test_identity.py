"""The contract's identity rules."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fabriclens.correlator.timegrid import TimeGrid
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.topology.history import TopologyHistory
from fabriclens.model.questions.queries import JobsQuery
from fabriclens.store.queries.facts import read_facts
from fabriclens.store.queries.series import read_ports
from tests.support import T0, dump, store

pytestmark = pytest.mark.both_engines

SAMPLE = {"ts": T0 + 10.000001, "interval_s": 10, "device": "leaf1", "port": "swp1"}


def link(one, other, **rest):
    return (
        dict(zip(("device", "port", "peer_device", "peer_port"), (*one.split(), *other.split()), strict=True))
        | rest
    )


def test_a_resend_counts_once_however_it_is_grouped(backend):
    rows = [SAMPLE | {"ts": T0 + i, "tx_bytes": i} for i in range(6)]
    store(backend, port_samples=rows)
    once = dump(backend)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda first: store(backend, port_samples=rows[first : first + 3]), range(6)))
    assert dump(backend) == once
    assert len(once["port_samples"].splitlines()) == 7


def test_concurrent_writers_lose_nothing(backend):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda i: store(backend, port_samples=[SAMPLE | {"port": str(i)}]), range(64)))
    assert len(dump(backend)["port_samples"].splitlines()) == 65


def test_cluster_source_and_the_microsecond_tell_records_apart(backend):
    store(
        backend,
        port_samples=[
            SAMPLE,
            SAMPLE | {"cluster": "b"},
            SAMPLE | {"source": "snmp"},
            SAMPLE | {"ts": T0 + 10.000002},
        ],
    )
    lines = dump(backend)["port_samples"].splitlines()[1:]
    assert sorted(line.split(",")[0] for line in lines) == [f"{T0 + 10}.000001"] * 3 + [f"{T0 + 10}.000002"]


def test_the_whole_step_is_not_rank_zero(backend):
    row = {"ts": T0, "job": "1", "step": "0", "duration_s": 1}
    store(backend, iterations=[row, row | {"rank": 0}])
    assert [line.split(",")[5] for line in dump(backend)["iterations"].splitlines()] == ["rank", "", "0"]


@pytest.mark.slow
@pytest.mark.parametrize("sources", [("a", "a", "a"), ("a", "b", "c")])
def test_closed_beats_open_and_then_the_latest_observed_wins(backend, sources):
    reports = [
        {"observed": T0 + 90, "state": "RUNNING"},
        {"observed": T0 + 60, "end": T0 + 50, "state": "COMPLETING"},
    ]
    reports.append({"observed": T0 + 70, "end": T0 + 55, "state": "FAILED"})
    for job, order in enumerate(itertools.permutations(zip(reports, sources, strict=True))):
        for report, source in order:
            store(backend, jobs=[{"job": job, "start": T0, "source": source} | report])
    runs = backend.jobs(JobsQuery()).jobs
    assert [(run.state, run.end.timestamp()) for run in runs] == [("FAILED", T0 + 55)] * 6


def test_a_cable_is_one_record_from_either_end(backend):
    store(backend, links=[link("a p1", "b p2"), link("b p2", "a p1")])
    [fact] = read_facts(backend.engine, "links", equal={})
    assert (fact["device"], fact["start"], fact["end"]) == ("a", -math.inf, math.inf)


def test_a_newer_link_on_either_port_ends_the_older(backend):
    store(
        backend,
        links=[
            link("n1 eth0", "leaf1 swp1", gbps=400),
            link("n1 eth0", "leaf1 swp1", start=T0, source="lldp"),
            link("leaf1 swp1", "n2 eth0", start=T0 + 100, end=T0 + 200),
        ],
    )
    fabric = TopologyHistory(backend.engine, "default", T0, T0 + 300)
    before, between, after = (fabric.at(T0 + offset).topology for offset in (50, 150, 250))
    assert before.peers[Port("leaf1", "swp1")] == Port("n1", "eth0")
    assert before.nominal_gbps[Port("n1", "eth0")] == 400
    assert between.peers == {
        Port("leaf1", "swp1"): Port("n2", "eth0"),
        Port("n2", "eth0"): Port("leaf1", "swp1"),
    }
    assert after.peers == {}


def test_two_sources_for_a_port_are_chosen_between_per_counter_and_period(backend):
    often = [SAMPLE | {"ts": T0 + t, "source": "gnmi", "tx_bytes": 1000} for t in (10, 20, 30)]
    seldom = [
        SAMPLE | {"ts": T0 + t, "interval_s": 30, "source": "snmp", "tx_bytes": 6000, "rx_errors": 30}
        for t in (30, 60)
    ]
    store(backend, port_samples=often + seldom)
    grid = TimeGrid.even(T0, T0 + 70, 10, 7)
    laid = grid.lay(
        read_ports(
            backend.engine, "default", [("leaf1", "swp1")], grid, ["tx_bytes", "rx_errors", "rx_bytes"]
        ),
        1,
    )
    np.testing.assert_allclose(laid["tx_bytes"][0], [100, 100, 100, 200, 200, 200, np.nan])
    np.testing.assert_allclose(laid["rx_errors"][0], [1] * 6 + [np.nan])
    assert np.isnan(laid["rx_bytes"]).all()
