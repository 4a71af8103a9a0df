"""Verdicts from what the node's collectors add."""

import math

import pytest

from fabriclens.correlator.jobs.gpu_names import GpuNames
from fabriclens.model.questions.queries import WhyQuery
from fabriclens.model.times import MICROS
from tests.correlator.scenes import DURING, VICTIM, hurt, roots, scene, why
from tests.support import T0, store

ALWAYS = ((-math.inf, math.inf),)


def during(row):
    return DURING[0][0] < row["ts"] / MICROS - T0 < DURING[0][1] + 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (lambda row: {"mtu": 1500}, "its MTU is 1500 (its peers: 4200)"),
        (lambda row: {"pfc_mask": 0}, "its PFC priorities are none (its peers: 3)"),
        (lambda row: {"unpaused_bytes": row["tx_bytes"]}, "100% of its traffic is in a priority without PFC"),
        (lambda row: {"cnp_ignored": 50, "cnp_received": 0}, "it ignores 100% of its congestion notices"),
    ],
)
def test_a_wrong_setting_counts_only_where_packets_are_lost(backend, odd, words):
    def settings(kind, row):
        if kind != "port_samples":
            return row
        usual = row | {"mtu": 4200, "pfc_mask": 8, "unpaused_bytes": 0, "cnp_ignored": 0}
        return usual | odd(row) if (row["device"], row["port"]) == ("gpu005", "mlx5_0") else usual

    base = scene(jobs=[VICTIM], duration_s=300)
    lossy = hurt(base, ALWAYS, overflow={base.fabric.peer(base.fabric.members[4, 0][0]): 1e-3})
    verdict = why(backend, lossy, edit=settings, cluster="lossy")
    assert roots(verdict) == [("qos_mismatch", "gpu005 mlx5_0")]
    assert words in verdict.findings[0].evidence[0]
    assert why(backend, base, edit=settings, cluster="lossless").status == "healthy"


@pytest.mark.slow
def test_a_slow_file_server_is_blamed_only_when_the_job_slows_with_it(backend):
    def storage(kind, row):
        if kind != "host_samples":
            return row
        return row | {
            "storage_latency_s": 0.04 if during(row) else 0.002,
            "storage_requests": 2 if during(row) else 0.15,
        }

    base = scene(jobs=[VICTIM])
    verdict = why(
        backend, hurt(base, work={(host, 0): 1.6 for host in VICTIM.hosts}), edit=storage, cluster="slowed"
    )
    assert roots(verdict) == [("io_stall", "")]
    assert "(usually 2)" in verdict.findings[0].evidence[0]
    assert why(backend, base, edit=storage, cluster="unmoved").status == "healthy"


def gpu(name, index, minor, **more):
    return {
        "host": "n1",
        "gpu": name,
        "index": index,
        "minor": minor,
        "uuid": None,
        "pci": None,
        "start": 0,
    } | more


def test_slurms_index_names_a_gpu_only_where_both_numberings_agree():
    names = GpuNames(
        [
            gpu("a", 0, 0, pci="a", uuid="GPU-a"),
            gpu("GPU-a", 0, 0, uuid="GPU-a"),
            gpu("b", 1, 2, pci="b"),
            gpu("c", 2, 1, pci="c"),
        ]
    )
    assert [names.of("n1", name) for name in ("0", "GPU-a", "1", "2")] == ["a", "a", "1", "2"]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "code"), [("xid", "79"), ("gpu_fault", "lost")])
def test_a_fault_reaches_the_job_that_slurm_gave_the_gpu_and_not_its_neighbour(backend, kind, code):
    span = {"start": T0, "end": T0 + 100}
    store(
        backend,
        jobs=[span | {"job": job, "state": "FAILED"} for job in "12"],
        placements=[
            span | {"job": job, "host": "n1"} | seat
            for job in "12"
            for seat in ({"step": "0"}, {"step": "extern", "gpu": job})
        ],
        gpus=[gpu(f"0000:0{n}:00", n, n, pci=f"0000:0{n}:00") for n in (1, 2)],
        events=[{"ts": T0 + 90, "device": "n1", "kind": kind, "component": "0000:02:00", "code": code}],
    )
    assert [roots(backend.why(job, WhyQuery())) for job in "12"] == [[], [("gpu_fault", "n1 GPU 0000:02:00")]]


def test_a_ranks_gpu_and_nic_come_from_different_sources(backend):
    own = {"job": "1", "step": "0", "start": T0}
    placed_ranks = [{"gpu": "3"}, {"rank": 0}, {"rank": 0, "gpu": "0000:9b:00"}, {"rank": 0, "nic": "mlx5_4"}]
    store(
        backend,
        jobs=[{"job": "1", "start": T0}],
        placements=[
            own | seat | {"host": f"n{n}"} | ({"rank": n} if "rank" in seat else {})
            for n in (0, 1)
            for seat in placed_ranks
        ],
        ports=[{"device": f"n{n}", "port": "mlx5_4", "parent": "eth4"} for n in (0, 1)],
        links=[
            {"device": f"n{n}", "port": port, "peer_device": "leaf", "peer_port": f"{n}{port}"}
            for n in (0, 1)
            for port in ("eth4", "eth5")
        ],
    )
    assert backend.why("1", WhyQuery()).gpus == 2
    assert {link.port for link in backend.path("1", WhyQuery()).links} == {"eth4", "0eth4", "1eth4"}


def test_a_step_within_its_jobs_last_second_is_known(backend):
    store(
        backend,
        jobs=[{"job": "1", "start": T0, "end": T0 + 1}],
        steps=[{"job": "1", "step": "1", "start": T0 + 1, "end": T0 + 1}],
    )
    assert backend.why("1.1", WhyQuery()).status == "unknown"


def test_neither_the_samplers_step_nor_a_programs_start_is_judged(backend):
    span = {"job": "1", "start": T0, "end": T0 + 60}
    steps = [span | {"step": "0", "end": T0 + 3}, span | {"step": "1", "name": "fabriclens-record"}]
    store(
        backend,
        jobs=[span],
        steps=steps,
        placements=[span | {"step": step, "host": "n1"} for step in "01"],
        host_samples=[{"ts": T0 + second, "host": "n1", "io_pressure": 0.9} for second in range(60)],
    )
    verdict = backend.why("1", WhyQuery())
    assert (verdict.steps, verdict.findings) == (["0"], [])


@pytest.mark.slow
def test_a_nic_that_is_stored_under_its_data_direct_name(backend):
    def edit(kind, row):
        return row | {"nic": f"{row['nic']}_dma"} if kind == "placements" and row["nic"] else row

    base = scene()
    verdict = why(backend, hurt(base, speed={base.fabric.members[0, 0][0]: 0.25}), edit=edit)
    assert [(finding.cause, finding.confidence) for finding in verdict.findings] == [
        ("link_degraded", "high")
    ]
