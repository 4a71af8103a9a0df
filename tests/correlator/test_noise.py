"""Jobs that wander, speed up and stall, on hosts that are busy for no harm."""

import numpy as np
import pytest
from scipy.signal import lfilter

from fabriclens.model.questions.queries import WhyQuery
from tests.correlator.scenes import offsets, roots
from tests.support import T0, store

pytestmark = pytest.mark.slow

STEP_S, HOUR = 2, 3600
SEEDS = range(4)


def wander(chance, steps, spread, memory_s=60):
    kept = np.exp(-STEP_S / memory_s)
    return lfilter([spread * np.sqrt(1 - kept**2)], [1, -kept], chance.normal(size=steps + 300))[300:]


def run(backend, seed, slowness, *, noise=0.002, wandering=0, length_s=2 * HOUR, pressure=()):
    """`slowness(time, chance)` stretches each step. `pressure` has hosts' bursts: (start, end, level)."""
    chance, job = np.random.default_rng(seed), str(seed)
    steps = 2 * length_s // STEP_S
    factors, time, iterations = (
        np.exp(chance.normal(0, noise, steps) + wander(chance, steps, wandering)),
        0,
        [],
    )
    while time < length_s:
        duration = STEP_S * factors[len(iterations)] * slowness(time, chance)
        time += duration
        iterations.append({"ts": T0 + time, "iteration": len(iterations), "duration_s": duration})
    own = {"cluster": job, "job": job, "step": "0"}
    span, hosts = {"start": T0, "end": T0 + time}, [f"node{n}" for n in range(max(1, len(pressure)))]
    samples = []
    for host, bursts in zip(hosts, pressure or [[]], strict=True):
        ends = np.arange(chance.uniform(10, 20), time, 10)
        level = np.abs(chance.normal(0.02, 0.01, len(ends)))
        for start, end, height in bursts:
            level += height * (ends.clip(start, end) - (ends - 10).clip(start, end)) / 10
        samples += [
            {"cluster": job, "ts": T0 + at, "host": host, "cpu_pressure": min(1, value), "io_pressure": 0.01}
            for at, value in zip(ends.tolist(), level.tolist(), strict=True)
        ]
    store(
        backend,
        jobs=[{"cluster": job, "job": job, "state": "COMPLETED"} | span],
        steps=[own | span],
        placements=[own | span | {"host": host} for host in hosts],
        iterations=[own | row for row in iterations],
        host_samples=samples,
    )
    return backend.why(job, WhyQuery(cluster=job))


def between(start, end, factor):
    return lambda time, _: factor if start <= time < end else 1


STEADY = between(0, 0, 1)


@pytest.mark.parametrize(
    ("slowness", "noise", "wandering"),
    [
        (STEADY, 0.05, 0),
        (STEADY, 0.01, 0.02),
        (STEADY, 0.01, 0.03),
        (STEADY, 0.01, 0.05),
        (between(6000, 2 * HOUR, 1 / 1.12), 0.01, 0),
        (between(3000, 3600, 1 / 1.1), 0.01, 0),
    ],
    ids=["scatter", "wander 2%", "wander 3%", "wander 5%", "faster for good", "faster for a while"],
)
def test_noise_and_speed_ups_are_no_loss(backend, slowness, noise, wandering):
    for seed in SEEDS:
        verdict = run(backend, seed, slowness, noise=noise, wandering=wandering)
        assert (verdict.status, verdict.lost_s, verdict.trend) == ("healthy", 0, None), verdict.summary


@pytest.mark.parametrize(("end", "factor"), [(4500, 1.07), (2 * HOUR, 1.04)])
def test_a_small_lasting_shift_far_above_the_noise(backend, end, factor):
    for seed in SEEDS:
        verdict = run(backend, seed, between(3000, end, factor))
        assert roots(verdict) == [("unexplained", "")]
        assert offsets(verdict.findings[0]) == pytest.approx([3000, end], abs=15)
        assert verdict.lost_s == pytest.approx((end - 3000) * (1 - 1 / factor), rel=0.05)


def test_a_slowdown_after_a_speed_up_is_measured_against_the_new_pace(backend):
    verdict = run(backend, 0, lambda time, _: 1 if time < 4000 or 5500 < time < 6000 else 0.8, noise=0.01)
    assert offsets(verdict.findings[0]) == pytest.approx([5500, 6000], abs=15)
    assert verdict.lost_s == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("since", [HOUR, 0])
def test_irregular_stalls_add_up(backend, since):
    for seed in SEEDS:
        stalls = []

        def slowness(time, chance, stalls=stalls):
            stalls.append(time > since and chance.random() < 0.05)
            return 4 if stalls[-1] else 1

        verdict = run(backend, seed, slowness, noise=0.01)
        assert roots(verdict) == [("unexplained", "")]
        assert verdict.lost_s == pytest.approx(3 * STEP_S * sum(stalls), rel=0.15)
        assert "checkpoints" not in verdict.time_budget and "regular_pauses" not in verdict.time_budget


def harmless_bursts(seed, hosts, heights=(0.3, 0.7)):
    chance = np.random.default_rng(1000 + seed)
    return [
        [(at, at + chance.uniform(40, 300), chance.uniform(*heights)) for at in chance.uniform(0, 1800, 2)]
        for _ in range(hosts)
    ]


@pytest.mark.parametrize("hosts", [2, 8, 32])
def test_busy_hosts_are_not_blamed_for_a_slowdown_of_unmeasured_cause(backend, hosts):
    for seed in SEEDS:
        busy = harmless_bursts(seed, hosts)
        verdict = run(backend, seed, between(800, 1000, 1.3), noise=0.01, length_s=1800, pressure=busy)
        assert roots(verdict) == [("unexplained", "")]


@pytest.mark.parametrize("hosts", [7, 12, 60])
def test_the_host_that_fits_is_found_among_hosts_with_higher_spikes(backend, hosts):
    for seed in SEEDS:
        spikes = [
            [(at, at + 30, height) for at, _, height in own]
            for own in harmless_bursts(seed, hosts, (0.7, 0.9))
        ]
        pressure = [*spikes, [(800, 1100, 0.35)]]
        verdict = run(backend, seed, between(800, 1100, 1.3), noise=0.01, length_s=1800, pressure=pressure)
        assert roots(verdict) == [("cpu_contention", f"node{hosts}")]


def test_a_harmless_burst_on_the_guilty_host_does_not_clear_it(backend):
    pressure = [[], [(200, 500, 0.6), (900, 1150, 0.4)]]
    verdict = run(backend, 0, between(900, 1150, 1.3), noise=0.01, length_s=1800, pressure=pressure)
    assert roots(verdict) == [("cpu_contention", "node1")]
    assert offsets(verdict.findings[0]) == pytest.approx([900, 1150], abs=10)


def test_two_hosts_that_fit_alike_are_both_named_with_what_would_tell_them_apart(backend):
    pressure = [[], [], [], [], [(900, 1150, 0.4)], [(900, 1150, 0.6)]]
    verdict = run(backend, 0, between(900, 1150, 1.3), noise=0.01, length_s=1800, pressure=pressure)
    (finding,) = verdict.findings
    assert {named.location.device for named in (finding, *finding.alternatives)} == {"node4", "node5"}
    assert "Per-rank timings" in finding.alternatives[0].test
    assert finding.confidence == "medium"


def test_the_interval_on_lost_time_holds_the_truth_and_widens_with_the_noise(backend):
    widths = []
    for seed, noise in enumerate((0.01, 0.1)):
        pressure = [[], [(900, 1200, 0.5)]]
        verdict = run(backend, seed, between(900, 1200, 1.5), noise=noise, length_s=1800, pressure=pressure)
        low, high = verdict.findings[0].lost_range_s
        assert low < 100 < high
        widths.append(high - low)
    assert widths[0] < widths[1] < 25
