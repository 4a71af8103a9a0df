"""Jobs too large to read in full, on the benchmark's fabric."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import pytest

from benchmarks.scale import faults
from benchmarks.scale.recording import Recording
from benchmarks.scale.site import Job, Site
from fabriclens.correlator import window
from fabriclens.correlator.diagnosis.verdict import judge_job
from fabriclens.model.questions.queries import ImpactQuery, WhyQuery
from fabriclens.recordings.batches import Batch
from fabriclens.store.digests import renew_digests
from tests.correlator.scenes import offsets, roots
from tests.support import T0

SITE, JOB = Site(36), Job("1", np.arange(36))
SLOW = ((600, 900),)


@pytest.fixture(autouse=True)
def short_recordings_count_as_large(monkeypatch):
    monkeypatch.setattr(window, "MAX_SAMPLES", 10_000)


def record(backend, *planned, jobs=(JOB,), seconds=1500, interval_s=20, edit=None):
    batches = Recording(SITE, jobs, planned, T0, seconds, interval_s=interval_s).batches()
    backend.store_all(Batch(batch.kind, edit(batch)) if edit else batch for batch in batches)


def judged(backend, job="1"):
    verdict, [step] = judge_job(backend.engine, job, WhyQuery())
    return verdict, step.window


def only(shows, speed=1.0):
    return faults.Fault("", (), JOB, SLOW, speed, shows)


@pytest.mark.slow
def test_each_fault_is_found_among_few_ports_and_detection_agrees(backend):
    kinds = (faults.congestion, faults.link_errors, faults.link_degraded, faults.pfc_storm, faults.link_down)
    jobs = [Job(str(n), np.arange(n, 36, 6), logs_iterations=n != 1) for n in range(6)]
    planned = [
        kind(SITE, job, ((400 + 150 * n, 520 + 150 * n),))
        for n, (kind, job) in enumerate(zip(kinds, jobs, strict=False))
    ]
    record(backend, *planned, jobs=jobs, interval_s=10)
    for fault in planned:
        verdict, seen = judged(backend, fault.job.id)
        assert fault.is_named_by(verdict.model_dump()), verdict.summary
        assert len(seen.examined) < len(seen.ports) / 8
    hit = {victim.job: it.cause for it in backend.impact(ImpactQuery()).episodes for victim in it.victims}
    assert hit == {fault.job.id: fault.cause for fault in planned}


def test_one_throttled_gpu_among_hundreds(backend):
    record(backend, faults.gpu_throttle(SITE, JOB, SLOW))
    verdict, seen = judged(backend)
    assert roots(verdict) == [("gpu_throttle", "gpu0035 GPU 4")]
    assert len(seen.examined_gpus) < 100


@pytest.mark.slow
def test_a_silent_switch_and_faults_too_many_to_read_are_blind_spots(backend):
    def many_bad_cables(levels):
        levels["damaged"][: 2 * 60 : 2] = 3e-5

    def without_a_spine(batch):
        table = batch.table
        return (
            table.filter(pc.not_equal(table["device"], "spine007"))
            if batch.kind.name == "port_samples"
            else table
        )

    record(backend, only(many_bad_cables), edit=without_a_spine)
    verdict, _ = judged(backend)
    assert verdict.findings == []
    assert "No port counters from spine007. Check the collector there." in verdict.blind_spots
    assert "60 links show damaged frames; only the worst 48 were examined." in verdict.blind_spots
    assert not [note for note in verdict.ruled_out if note.startswith("Cables")]


@pytest.mark.slow
def test_a_slowdown_that_screening_cannot_explain_gets_a_closer_look(backend, monkeypatch):
    record(backend, only(lambda levels: None, speed=0.7))
    verdict, seen = judged(backend)
    assert roots(verdict) == [("unexplained", "")]
    assert (len(seen.examined), len(seen.examined_gpus)) == (len(seen.ports), 288)
    monkeypatch.setattr(window, "MAX_IN_FULL", 1000)
    verdict, seen = judged(backend)
    assert roots(verdict) == [("unexplained", "")]
    assert 256 <= len(seen.examined) < len(seen.ports)
    assert [spot for spot in verdict.blind_spots if spot.startswith(f"Of its {len(seen.ports):,} links")]


@pytest.mark.slow
def test_a_long_job_is_read_from_digests_but_for_its_slowdown(backend):
    fault = replace(faults.link_errors(SITE, JOB, SLOW), spans=((6000, 6600),))
    record(backend, fault, seconds=10_800, interval_s=60)
    from_samples, _ = judged(backend)
    renew_digests(backend.engine, "default", 0, 2**40)
    verdict, seen = judged(backend)
    assert len(seen.grid.digested) == 8
    assert roots(verdict) == roots(from_samples) == [("link_errors", "leaf005 down12")]
    assert offsets(verdict.findings[0]) == pytest.approx([6000, 6600], abs=10)
    assert verdict.lost_s == pytest.approx(150, rel=0.05)
    assert verdict.blind_spots == from_samples.blind_spots


@pytest.mark.slow
def test_a_calm_job_is_read_coarsely_and_a_lasting_fault_is_still_found(backend):
    jobs = [Job(str(n), np.arange(n, 36, 2)) for n in range(2)]
    record(
        backend, faults.gpu_throttle(SITE, jobs[1], ((-100, 9999),)), jobs=jobs, seconds=3600, interval_s=60
    )
    renew_digests(backend.engine, "default", 0, 2**40)
    (calm, seen), (throttled, _) = judged(backend, "0"), judged(backend, "1")
    assert (calm.status, len(seen.grid.digested)) == ("healthy", 2)
    assert roots(throttled) == [("gpu_throttle", "gpu0035 GPU 4")]
