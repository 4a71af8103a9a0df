"""Cached counters, missing cables and other spellings neither make a finding nor hide one."""

from dataclasses import replace

import numpy as np
import pytest

from fabriclens.correlator.telemetry import switch_timings
from fabriclens.correlator.telemetry.screening import Screen
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model.questions.queries import ClusterQuery, WhyQuery
from fabriclens.simulator.conditions import Conditions
from fabriclens.simulator.records import emit
from tests.correlator.scenes import NEIGHBOUR, VICTIM, crossing, hurt, named, roots, scene
from tests.correlator.telemetry.conditions import (
    cached_counters,
    missing_cables,
    running_totals,
    wrong_clocks,
)
from tests.support import T0

pytestmark = pytest.mark.slow

BASE = scene(jobs=(replace(VICTIM, visibility="outside"), NEIGHBOUR))
NIC, UPLINK, *_ = crossing(BASE)
PORTS = [Port(*port) for port in BASE.fabric.ports]
HOST, LEAF, SPINE = (PORTS[it].device for it in (NIC, UPLINK, UPLINK ^ 1))
DAMAGED = hurt(BASE, damage={UPLINK: 0.02})


def snapshot(backend, cluster="default"):
    return ClusterSnapshot(backend.engine, cluster, T0, T0 + 800)


def checks(backend, source, state):
    return [it for it in backend.doctor(ClusterQuery()).checks if (it.source, it.state) == (source, state)]


def test_cached_counters_are_noticed_and_the_verdict_holds(backend):
    backend.store_all(cached_counters(emit(DAMAGED), {LEAF: 7.3, SPINE: 23}))
    assert roots(backend.why("1", WhyQuery())) == [("link_errors", named(BASE, UPLINK ^ 1))]
    assert [it.devices for it in checks(backend, "counter refresh", "limited")] == [[LEAF, SPINE]]


def test_the_pace_ignores_a_glitch_and_a_leaf_whose_clock_is_unchecked(backend, monkeypatch):
    monkeypatch.setattr(switch_timings, "clock_offset_s", lambda *_: None)
    spoilt = running_totals(wrong_clocks(emit(DAMAGED, "spoilt"), {LEAF: 120}), HOST, 5, tx_bytes=10**15)
    backend.store_all([*emit(DAMAGED, "clean"), *spoilt])
    slowdowns = []
    for cluster in (snapshot(backend, "clean"), snapshot(backend, "spoilt")):
        [step] = (it for it in cluster.placements if it.job == "1")
        slowdowns.append(np.array(StepWindow(cluster, step, (T0, T0 + 800)).pace.slowdowns) - T0)
    assert len(slowdowns[0]) == 1
    assert slowdowns[1] == pytest.approx(slowdowns[0], abs=10)


@pytest.mark.both_engines
def test_a_fault_is_found_on_a_missing_cable_whose_ends_have_wrong_clocks(backend):
    backend.store_all(wrong_clocks(missing_cables(emit(DAMAGED), [PORTS[UPLINK]]), {LEAF: -75, SPINE: 140}))
    verdict = backend.why("1", WhyQuery())
    assert roots(verdict) == [("link_errors", named(BASE, UPLINK ^ 1))]
    cable = f"{PORTS[UPLINK]} ↔ {PORTS[UPLINK ^ 1]}"
    assert any(cable in spot for spot in verdict.blind_spots)
    assert [cable in it.text for it in checks(backend, "cabling", "limited")] == [True]


def test_ports_that_carry_the_same_are_not_paired_by_guess(backend):
    nics = sorted({PORTS[flow.path[0]] for flow in BASE.flows if flow.job == 0})
    backend.store_all(missing_cables(emit(BASE, "one"), nics[:1]))
    backend.store_all(missing_cables(emit(BASE, "alike"), nics[:3]))
    peer = PORTS[PORTS.index(nics[0]) ^ 1]
    assert snapshot(backend, "one").fabric.inferred == {nics[0]: peer, peer: nics[0]}
    assert snapshot(backend, "alike").fabric.inferred == {}


def test_samples_summaries_and_events_are_found_under_a_domain(backend):
    recorded = hurt(BASE, damage={UPLINK: 0.02}, events=((400, HOST, "xid", "0", "63", ""),))
    backend.store_all(emit(replace(recorded, conditions=Conditions(other_spellings=True))))
    [(cause, place)] = roots(backend.why("1", WhyQuery()))
    assert (cause, place.lower()) == ("link_errors", named(BASE, UPLINK ^ 1))
    cluster = snapshot(backend)
    assert [event.device for event in cluster.events] == [HOST]
    topology = cluster.fabric.at(T0).topology
    screen = Screen(cluster, topology, (T0, T0 + 800), [])
    assert screen.links(sorted(topology.peers)).silent == screen.gpus([(HOST, "0")]).silent == []
