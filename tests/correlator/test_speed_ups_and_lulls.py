"""A job that gets faster, a cause that lets up for a moment, and pauses that were high already."""

import pytest

from fabriclens.model.questions.queries import WhyQuery
from fabriclens.model.times import MICROS
from tests.correlator.scenes import (
    collision,
    crossing,
    named,
    roots,
    scene,
    why,
)
from tests.support import T0, store

pytestmark = pytest.mark.slow


def tenant(backend, step_s, paused_s, length_s=3000):
    """Both are functions of the time. NICs are polled every 10 s."""
    own, span, hosts = {"job": "1", "step": "0"}, {"start": T0, "end": T0 + length_s}, ("n1", "n2")
    time, iterations = 0, []
    while (time := time + (duration := step_s(time))) < length_s:
        iterations.append(own | {"ts": T0 + time, "duration_s": duration})
    nic = {"interval_s": 10, "port": "eth0", "tx_bytes": 10**10}
    store(
        backend,
        jobs=[{"job": "1", **span}],
        placements=[own | span | {"host": host, "rank": n, "nic": "eth0"} for n, host in enumerate(hosts)],
        iterations=iterations,
        port_samples=[
            nic | {"ts": T0 + end, "device": host, "pause_received_s": paused_s(end - 5)}
            for end in range(10, length_s + 1, 10)
            for host in hosts
        ],
    )
    return backend.why("1", WhyQuery())


def test_a_fault_before_a_speed_up_is_measured_against_the_pace_then(backend):
    verdict = tenant(
        backend,
        lambda time: 5.4 if 1000 <= time < 1450 else 2 if time < 2100 else 1.5,
        lambda time: 5 * (1000 <= time < 1450),
    )
    assert roots(verdict) == [("congestion", "")]
    assert verdict.lost_s == pytest.approx(450 * (1 - 2 / 5.4), rel=0.05)
    assert "iterations took 5.40 s (usually 2.00 s)" in verdict.findings[0].evidence
    assert verdict.pace[0].slowness[5] == pytest.approx(2 / 1.5, rel=0.03)


def test_a_fault_from_the_start_that_ends_is_no_speed_up(backend):
    verdict = tenant(backend, lambda time: 3 if time < 1200 else 2, lambda time: 4 * (time < 1200))
    assert roots(verdict) == [("congestion", "")]
    assert verdict.lost_s == pytest.approx(400, rel=0.06)


def test_pauses_that_cannot_double_still_rise(backend):
    verdict = tenant(
        backend, lambda time: 4 if 900 <= time < 1500 else 2, lambda t: 9 if 900 <= t < 1500 else 5
    )
    assert roots(verdict) == [("congestion", "")]
    assert any("pauses n1 eth0, n2 eth0 all along" in spot for spot in verdict.blind_spots)


def test_a_lull_in_the_links_signs_does_not_clear_it(backend):
    base = scene()
    device, port = base.fabric.ports[crossing(base)[1]]

    def edit(kind, row):
        is_lull = kind == "port_samples" and 395 < row["ts"] / MICROS - T0 <= 440 and row["device"] == device
        signs = dict.fromkeys(("ecn_marked", "queue_max_bytes", "tx_discards"), 0)
        return row | signs | {"tx_bytes": row["tx_bytes"] // 3} if is_lull and row["port"] == port else row

    assert roots(why(backend, collision(base), edit=edit)) == [("congestion", named(base, crossing(base)[1]))]
