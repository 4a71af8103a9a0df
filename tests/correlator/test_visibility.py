"""Less data lowers confidence, and missing data is never healthy."""

from dataclasses import replace
from functools import partial

import pytest

from fabriclens.model.questions.queries import RunQuery, WhyQuery
from fabriclens.model.times import MICROS
from fabriclens.simulator.faults import ALWAYS
from fabriclens.simulator.jobs import SimJob
from fabriclens.simulator.scene import Polling
from tests.correlator.scenes import (
    NEIGHBOUR,
    VICTIM,
    collision,
    crossing,
    hurt,
    named,
    offsets,
    roots,
    scene,
    why,
)
from tests.support import T0

OUTSIDE = replace(VICTIM, visibility="outside")


def between(row, start, end):
    return (T0 + start) * MICROS <= row.get("ts", 0) < (T0 + end) * MICROS


@pytest.mark.slow
def test_confidence_follows_visibility_and_the_blind_spots_say_what_to_switch_on(backend):
    def verdict(job, flows):
        recorded = collision(scene(jobs=[job, NEIGHBOUR], polling=Polling(flow_samples=flows)))
        return why(backend, recorded, cluster=f"{job.visibility} {flows}")

    full, unsampled, blind = (
        verdict(replace(VICTIM, visibility="compute"), True),
        verdict(VICTIM, False),
        verdict(OUTSIDE, False),
    )
    assert [v.findings[0].confidence for v in (full, unsampled, blind)] == ["high", "medium", "low"]
    assert roots(full) == roots(unsampled) == roots(blind)
    assert "sFlow" in " ".join(unsampled.blind_spots)
    assert "progress_patterns" in " ".join(blind.blind_spots)
    assert not any(word in " ".join(full.blind_spots) for word in ("sFlow", "progress_patterns", "per-rank"))


@pytest.mark.slow
@pytest.mark.parametrize(("start", "end"), [(0, 800), (300, 540), (600, 800)])
def test_a_hole_in_the_only_signal_is_unknown(backend, start, end):
    verdict = why(
        backend,
        scene(jobs=[OUTSIDE]),
        edit=lambda kind, row: None if kind == "port_samples" and between(row, start, end) else row,
    )
    assert (verdict.status, verdict.findings) == ("unknown", [])


def test_a_steady_pace_with_no_network_counters_is_not_called_healthy(backend):
    verdict = why(backend, scene(), without=["port_samples"])
    assert verdict.status == "unknown"
    assert "No port counters from" in " ".join(verdict.blind_spots)


def test_when_the_roots_counters_are_missing_nobody_else_is_accused(backend):
    verdict = why(
        backend,
        collision(scene()),
        edit=lambda kind, row: None if kind == "port_samples" and row["device"] == "leaf01" else row,
    )
    assert verdict.status == "slow"
    assert roots(verdict) in ([("unexplained", "")], [("congestion", named(scene(), crossing(scene())[1]))])
    assert "No port counters from leaf01" in " ".join(verdict.blind_spots)


def test_a_log_that_falls_silent_is_no_hang_while_the_traffic_goes_on(backend):
    recorded = hurt(scene(), ((560, 700),), clock={(0, 0): 0.6})
    verdict = why(
        backend,
        recorded,
        edit=lambda kind, row: None if kind == "iterations" and between(row, 500, 800) else row,
    )
    assert (verdict.status, roots(verdict)) == ("slow", [("gpu_throttle", "gpu001 GPU 0")])


def test_a_log_of_every_tenth_iteration_is_enough(backend):
    verdict = why(
        backend,
        hurt(scene(), clock={(0, 0): 0.6}),
        edit=lambda kind, row: None if kind == "iterations" and row["iteration"] % 10 else row,
    )
    assert roots(verdict) == [("gpu_throttle", "gpu001 GPU 0")]
    assert offsets(verdict.findings[0]) == pytest.approx([300, 540], abs=25)


def test_clock_skew_lost_samples_and_mixed_polling(backend):
    base = scene(jobs=[OUTSIDE, NEIGHBOUR], polling=Polling(5, 30, skew_s=4, lost_share=0.1))
    assert roots(why(backend, collision(base))) == [("congestion", named(base, crossing(base)[1]))]


def test_the_pace_never_comes_from_a_nic_that_another_job_shares(backend):
    sharer = SimJob(
        "2", VICTIM.hosts, start=-100, active=((0, 300), (540, 800)), visibility="outside", gpus=False
    )
    verdict = why(backend, scene(jobs=[OUTSIDE, sharer]))
    assert (verdict.status, verdict.pace, verdict.findings) == ("unknown", [], [])


def test_the_pace_never_comes_from_a_nic_that_mostly_carries_storage_traffic(backend):
    base = scene(jobs=[OUTSIDE])
    reads = {base.fabric.members[host, nic][0] ^ 1: 0.4 for host in VICTIM.hosts for nic in range(2)}
    assert why(backend, hurt(base, ALWAYS, background=reads)).pace == []


ALONE = SimJob("1", (0,), start=20, visibility="outside")


@pytest.mark.slow
def test_a_single_node_job_gets_a_plain_answer(backend):
    busy = why(backend, scene(jobs=[ALONE]), cluster="busy")
    assert (busy.status, "its GPUs are busy" in busy.summary) == ("healthy", True)
    idle = why(backend, scene(jobs=[replace(ALONE, active=((20, 40),))]), cluster="idle")
    assert (idle.status, "its GPUs are idle" in idle.summary) == ("unknown", True)
    for effect, cause in (("cpu_wait", "cpu_contention"), ("io_wait", "io_stall")):
        waiting = partial(hurt, scene(jobs=[ALONE]), **{effect: {0: 0.6}})
        assert roots(why(backend, waiting(((100, 800),)), cluster=cause)) == [(cause, "gpu001")]
        # Harmless bursts are as long, and its GPUs stayed busy.
        burst = why(backend, waiting(((300, 540),)), cluster=effect)
        assert not burst.findings
        assert "on gpu001: nothing shows that it holds the job back" in " ".join(burst.ruled_out)


@pytest.mark.slow
@pytest.mark.parametrize("job", [VICTIM, OUTSIDE])
def test_an_idle_allocation_is_not_hung(backend, job):
    verdict = why(backend, scene(jobs=[replace(job, active=((20, 400),))]))
    assert (verdict.status, verdict.findings) == ("unknown", [])
    assert "GPUs are idle" in verdict.summary


@pytest.mark.slow
def test_steps_have_their_own_pace_and_a_window_keeps_its_baseline(backend):
    verdict = why(backend, hurt(scene(jobs=[replace(VICTIM, second_step_at=200)]), clock={(5, 0): 0.6}))
    [finding] = verdict.findings
    assert (verdict.steps, finding.steps, finding.ranks) == (["0", "1"], ["1"], [6])
    assert backend.why("1.0", WhyQuery()).status == "healthy"
    assert backend.why("1", WhyQuery(start=T0 + 600)).status == "healthy"
    [inside] = backend.why("1", WhyQuery(start=T0 + 360, end=T0 + 480)).findings
    assert offsets(inside) == [360, 480]
    assert inside.lost_s == pytest.approx(finding.lost_s / 2, rel=0.05)


@pytest.mark.slow
def test_a_path_says_how_each_link_is_known(backend):
    def known(cluster, **polling):
        why(backend, scene(polling=Polling(**polling)), cluster=cluster)
        links = backend.path("1", RunQuery(cluster=cluster)).links
        return {
            (f"{link.device} {link.port}", link.basis)
            for link in links
            if "spine" in link.device + link.peer_device
        }

    base = scene()
    used = {named(base, port) for flow in base.flows if flow.job == 0 for port in flow.path[1:-1]}
    assert known("sampled", flow_samples=True) == {(link, "seen") for link in used}
    assert known("routes", routes=True) == {(link, "routed") for link in used}
    guessed = known("neither")
    assert len(guessed) == 16
    assert guessed >= {(link, "possible") for link in used}


@pytest.mark.slow
def test_a_path_stays_in_its_plane_and_off_other_hosts(backend):
    recorded = scene(planes=2)
    why(
        backend,
        recorded,
        edit=lambda kind, row: None if kind == "connections" and row["src_rank"] % 2 else row,
    )
    ports = {(link.device, link.port) for link in backend.path("1", RunQuery()).links}
    assert {recorded.fabric.plane[recorded.fabric.ports.index(port)] for port in ports} == {0}
    assert {device for device, _ in ports if device.startswith("gpu")} == {
        "gpu001",
        "gpu002",
        "gpu005",
        "gpu006",
    }
