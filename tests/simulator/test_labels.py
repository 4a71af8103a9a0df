"""What the benchmark expects under production conditions, and how it marks a verdict."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.cases import label
from benchmarks.injections import Injection, Injector
from benchmarks.production import fair_labels
from benchmarks.scoring import mark, totals
from fabriclens.model.answers.verdict import Finding, Location
from fabriclens.simulator.conditions import Conditions
from fabriclens.simulator.faults import Fault
from fabriclens.simulator.noise import NoiseModel
from tests.correlator.scenes import VICTIM, crossing, scene

SPANS = ((300, 500),)
STEADY = scene(jobs=[replace(VICTIM, noise=NoiseModel("", white=0.01))])


def judged(recorded, injection, **conditions):
    recorded = replace(recorded, faults=[injection.fault], conditions=Conditions(**conditions))
    return fair_labels(recorded, [injection], label(recorded, [injection]))


def on_uplink(cause, **effects):
    link = crossing(STEADY)[1]
    place = dict(zip(("device", "port"), STEADY.fabric.ports[link], strict=True))
    fault = Fault(SPANS, **{effect: {link: size} for effect, size in effects.items()})
    return Injection("test", fault, [cause], [place])


def test_a_fault_within_the_jobs_own_noise_is_not_judged():
    injection = Injector(STEADY, 0, SPANS, random.Random(0)).throttle()
    assert judged(STEADY, injection)[0]["1"]["status"] == ["slow"]
    wild = scene(jobs=[replace(VICTIM, noise=NoiseModel("", wander=0.3, memory_steps=100))])
    assert judged(wild, injection) == ({}, {"1": "within its noise"})


def test_a_port_need_be_named_only_if_it_can_be_seen():
    injection = on_uplink("link_errors", damage=1e-3)
    assert "or_without_port" not in judged(STEADY, injection, plain_switches=True)[0]["1"]["faults"][0]
    [fault] = judged(STEADY, injection, tenant=True)[0]["1"]["faults"]
    assert fault["or_without_port"] and fault["causes"] == ["link_errors"]


def test_to_a_tenant_a_slow_uplink_is_congestion():
    [fault] = judged(STEADY, on_uplink("link_degraded", speed=0.25), tenant=True)[0]["1"]["faults"]
    assert fault["causes"] == ["congestion", "link_degraded"]


def marks(*findings, **fault):
    fault = {"causes": ["congestion"], "locations": [{"device": "leaf01", "port": "swp1"}]} | fault
    return mark(SimpleNamespace(status="slow", findings=findings), {"status": ["slow"], "faults": [fault]})


def finding(device=None, port=None, cause="congestion", **fields):
    return Finding(
        cause=cause, location=Location(device=device, port=port), confidence="high", action="", **fields
    )


@pytest.mark.parametrize(
    ("said", "fault", "right", "accuses"),
    [
        (finding("LEAF01.example.org", "swp1"), {}, True, False),
        (finding("leaf01", "swp1", aggressors=["7"]), {"aggressors": ["8"]}, True, True),
        (finding("leaf01", "swp1", cause="link_errors"), {}, False, False),
        (finding("leaf02", "swp1"), {"or_without_port": True}, False, True),
        (finding(), {"or_without_port": True}, True, False),
        (finding(), {}, False, False),
    ],
)
def test_right_findings_and_false_accusations(said, fault, right, accuses):
    found = marks(said, **fault)
    assert (found["first finding right"], found["false accusation"]) == (right, accuses)


def test_confidence_is_measured_on_every_finding():
    found = totals([marks(finding("leaf01", "swp1"), finding("leaf02", "swp1"))])
    assert found["right at high confidence"] == (0.5, 2)
    assert found["high among right firsts"] == (1, 1)
