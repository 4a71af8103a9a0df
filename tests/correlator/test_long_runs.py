import math
from dataclasses import replace

import pytest

from fabriclens.model.questions.queries import WhyQuery
from fabriclens.simulator.faults import Fault
from fabriclens.simulator.jobs import SimJob
from fabriclens.simulator.scene import Polling
from tests.correlator.scenes import VICTIM, crossing, hurt, offsets, roots, scene, why
from tests.support import T0, store

DAY = 86_400
LONG = SimJob("1", (0, 4), start=20, compute_s=14, transfer_s=6, checkpoint_every=180, checkpoint_s=100)


def days(*faults, jobs=(LONG,)):
    return scene(*faults, jobs=jobs, hosts=8, spines=2, polling=Polling(120, 120), duration_s=4 * DAY)


@pytest.mark.slow
def test_a_lasting_shift_is_dated_with_what_changed_then(backend):
    since = 2.5 * DAY + 600
    newcomer = SimJob("2", (1, 2), start=since - 30, compute_s=50, transfer_s=10, visibility="outside")
    recorded = days(Fault(((since, math.inf),), transfer={"1": 1.4}), jobs=(LONG, newcomer))
    host = recorded.fabric.ports[crossing(recorded)[0]][0]
    # What another job logs on a host of this one is not told.
    logged = (("transport_fallback", "2"), ("watchdog_timeout", "rank 3"))
    store(backend, events=[{"ts": T0 + since, "device": host, "kind": k, "component": c} for k, c in logged])
    verdict = why(backend, recorded)
    assert (verdict.trend.shape, verdict.trend.slower_by) == ("shift", pytest.approx(0.12, abs=0.01))
    assert verdict.trend.since.timestamp() == pytest.approx(T0 + since, abs=60)
    assert "12% slower since Sunday 08:" in verdict.summary
    assert [change[9:] for change in verdict.trend.changes] == ["job 2 started on leaf01"]


@pytest.mark.slow
@pytest.mark.parametrize("checkpoint_s", [40, 60, 100])
def test_a_checkpoint_of_any_length_is_no_slowdown(backend, checkpoint_s):
    job = replace(VICTIM, compute_s=4, transfer_s=2, checkpoint_every=100, checkpoint_s=checkpoint_s)
    verdict = why(backend, scene(jobs=[job], duration_s=1900))
    assert verdict.status == "healthy"
    assert "2 pauses taken for checkpoints." in verdict.ruled_out


@pytest.mark.slow
def test_a_slow_drift(backend):
    stairs = [Fault(((DAY + n * DAY / 8, math.inf),), transfer={"1": 1.021}) for n in range(24)]
    verdict = why(backend, days(*stairs))
    assert (verdict.status, verdict.trend.shape) == ("slow", "drift")
    assert verdict.trend.slower_by == pytest.approx(0.3 * (1.021**24 - 1), abs=0.03)
    assert verdict.trend.since.timestamp() == pytest.approx(T0 + DAY, abs=0.6 * DAY)


@pytest.mark.slow
def test_ten_bad_minutes_are_found_in_four_days(backend):
    verdict = why(backend, days(Fault(((3 * DAY, 3 * DAY + 600),), clock={(4, 0): 0.5})))
    assert (roots(verdict), verdict.trend) == ([("gpu_throttle", "gpu005 GPU 0")], None)
    assert offsets(verdict.findings[0]) == pytest.approx([3 * DAY, 3 * DAY + 600], abs=60)


EARLIER = replace(VICTIM, id="0", end=380, settings=(("NCCL_ALGO", "Ring"), ("NCCL_PROTO", "Simple")))
RESTART = replace(
    VICTIM, hosts=(0, 1, 4, 7), start=400, settings=(("NCCL_ALGO", "Tree"), ("NCCL_PROTO", "Simple"))
)


def restarted(restart=RESTART, **effects):
    return hurt(scene(jobs=[EARLIER, restart]), ((390, math.inf),), **effects)


def test_a_restart_is_compared_with_the_earlier_run(backend):
    verdict = why(backend, restarted(transfer={"1": 2}))
    assert (verdict.baseline.job, verdict.baseline.slower_by) == ("0", pytest.approx(0.3, abs=0.02))
    assert (verdict.baseline.new_hosts, verdict.baseline.dropped_hosts) == (["gpu008"], ["gpu006"])
    assert verdict.baseline.settings == ["NCCL_ALGO: Ring → Tree"]
    assert roots(verdict) == [("unexplained", "")]
    assert verdict.lost_s == pytest.approx(380 * 0.3 / 1.3, rel=0.1)


def test_the_earlier_run_prices_a_fault_that_was_there_from_the_start(backend):
    verdict = why(backend, restarted(cpu_wait={7: 0.5}))
    assert roots(verdict) == [("cpu_contention", "gpu008")]
    assert verdict.lost_s == pytest.approx(380 * 1.4 / 3.4, rel=0.1)


@pytest.mark.slow
def test_a_namesake_that_does_other_work_is_no_baseline_unless_asked_for(backend):
    assert why(backend, restarted(replace(RESTART, compute_s=2.5, transfer_s=1))).status == "healthy"
    assert backend.why("1", WhyQuery(baseline="0")).status == "slow"
