"""`why --logs`, and logs that are imported."""

import json
from datetime import UTC

import pytest

from fabriclens.model.errors import BadInputError
from fabriclens.model.questions.queries import JobsQuery, WhyQuery
from fabriclens.service.files.assign_to_job import batches_for
from fabriclens.service.files.offline import why_from_files
from fabriclens.service.files.read import FileHints, gather
from tests.correlator.scenes import offsets, roots
from tests.formats.nccl_lines import inspector, job, line, ras_json, timeout
from tests.formats.reading import written
from tests.support import FIXTURES, T0, dump, shared, store


def why(*paths, **hints):
    return why_from_files(paths, FileHints(zone=UTC, **hints), WhyQuery())


def megatron(seconds):
    return "".join(
        f" iteration {10 * (n + 1)}/ 9000 | elapsed time per iteration (ms): {1000 * s:.1f} |\n"
        for n, s in enumerate(seconds)
    )


def test_the_labs_hang():
    verdict = why(FIXTURES / "hang")
    assert (verdict.status, verdict.findings[0].ranks, verdict.findings[0].confidence) == (
        "hung",
        [2],
        "high",
    )


def test_dumps_of_a_job_that_ran_to_its_end_show_no_hang():
    assert why(*FIXTURES.glob("running/fr-*")).status == "unknown"


@pytest.mark.slow
def test_the_step_times_of_a_real_job_show_when_it_was_held_back():
    [finding] = why(FIXTURES / "running").findings
    assert "the slow iterations were 39-135" in finding.evidence


def test_a_slowdown_is_dated_and_numbered_from_a_plain_log(tmp_path):
    verdict = why(written(tmp_path, megatron([2] * 30 + [3] * 10 + [2] * 20)))
    assert (roots(verdict), verdict.lost_s) == ([("unexplained", "")], pytest.approx(100, abs=2))
    assert offsets(verdict.findings[0]) == pytest.approx([-700, -400], abs=2)
    assert "the slow iterations were 310-400" in verdict.findings[0].evidence
    assert "carry no times" in verdict.blind_spots[0]


def test_a_steady_log_is_told_so_with_what_was_not_seen(tmp_path):
    verdict = why(written(tmp_path, job() + megatron([2] * 30)))
    assert (verdict.status, verdict.findings, verdict.lost_s) == ("healthy", [], 0)
    assert "it ran steadily, 300 steps of 2.00 s each" in verdict.summary
    assert any("slow all along" in spot for spot in verdict.blind_spots)
    assert any("No counters of its hosts" in spot for spot in verdict.blind_spots)


def test_a_fallback(tmp_path):
    [finding] = why(written(tmp_path, job("IB/1"))).findings
    assert (finding.cause, finding.ranks, "nvidia-peermem" in finding.action) == (
        "transport_fallback",
        [0, 1],
        True,
    )


def test_the_watchdog_and_nccls_lines_name_the_host(tmp_path):
    verdict = why(written(tmp_path, job() + timeout(0)))
    assert (verdict.status, roots(verdict), verdict.lost_s) == (
        "hung",
        [("stalled_rank", "n1")],
        pytest.approx(600, abs=2),
    )


def test_a_time_out_that_the_job_recovered_from_is_no_hang(tmp_path):
    later = "".join(f"2026-05-28 20:05:{n:02d} step {n} time 1s\n" for n in range(30))
    assert why(written(tmp_path, job() + timeout(0) + later)).findings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "cause", "remedy"), [(0, "setup_error", "NCCL_IB_GID_INDEX"), (30, "network_error", "")]
)
def test_exhausted_retries_accuse_no_host_and_mean_another_thing_at_the_start(tmp_path, steps, cause, remedy):
    error = "NET/IB: Got completion from peer 10.0.0.2<4000> with status=12 opcode=0 len=0 hca mlx5_4"
    verdict = why(written(tmp_path, job() + megatron([2] * steps) + line(1, error, "WARN")))
    assert (verdict.status, roots(verdict), verdict.findings[0].confidence) == (
        "failed",
        [(cause, "")],
        "medium",
    )
    assert remedy in verdict.findings[0].action


def test_the_late_rank_in_inspectors_records(tmp_path):
    now, records = T0, []
    for sequence in range(400):
        late_s = 0.5 * (150 <= sequence < 300)
        now += 1 + late_s
        records += [
            inspector(rank, sequence, round(1e6 * (0.2 + late_s * (rank != 2))), now) for rank in range(4)
        ]
    verdict = why(written(tmp_path, "".join(records)))
    assert (roots(verdict), verdict.findings[0].ranks) == ([("slow_rank", "n2")], [2])


def test_frozen_ras_counts(tmp_path):
    for minute in (0, 2):
        written(tmp_path, json.dumps(ras_json([5, 4, 5], f"2026-01-01 00:0{minute}:00")), f"ras{minute}")
    assert why(tmp_path).findings[0].ranks == [1]


def test_files_of_no_job_or_of_several(tmp_path):
    with pytest.raises(BadInputError, match="tell of no job"):
        why(FIXTURES / "rdma/rdma-link.json")
    with pytest.raises(BadInputError, match="name one of 1, 2"):
        why(written(tmp_path, "job,start\n1,5\n2,5\n", "jobs.csv"))


def imported(backend, path, **hints):
    hints = FileHints(zone=UTC, **hints)
    backend.store_all(
        batches_for(backend, gather([path], hints), lambda end: gather([path], hints, latest=end), None)
    )
    return backend.jobs(JobsQuery()).jobs


def test_a_log_imported_again_or_grown_stays_one_run(backend, tmp_path):
    lines = [f"2026-01-01 00:00:{n:02d} step {n} time 1s\n" for n in range(1, 40)]
    imported(backend, log := written(tmp_path, job() + "".join(lines[:20])))
    before = dump(backend)
    imported(backend, log)
    assert dump(backend) == before
    [run] = imported(backend, written(tmp_path, job() + "".join(lines)))
    assert (run.end - run.start).total_seconds() == 41


def test_a_log_joins_the_run_that_slurm_reported(backend, tmp_path):
    store(backend, jobs=[{"job": "77", "start": T0 - 9000, "end": T0 - 5000, "state": "COMPLETED"}])
    [run] = imported(backend, written(tmp_path, job("Socket/0") + megatron([2] * 30), "slurm-77.out"))
    verdict = backend.why("77", WhyQuery())
    assert (run.state, run.hosts, roots(verdict), verdict.pace[0].usual_s) == (
        "COMPLETED",
        2,
        [("transport_fallback", "")],
        2,
    )
    with pytest.raises(BadInputError, match="outside its run; give --timezone"):
        imported(backend, written(tmp_path, "2020-01-01 00:00:00 step 1 time 1s\n"), job="77")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "status", "cause", "ranks"),
    [
        ("flightrec-host-stall", "hung", "stalled_rank", [9, 14]),
        ("flightrec-gpu-fault", "hung", "stalled_rank", [9, 14]),
        ("torch-watchdog-timeout.log", "hung", "stalled_rank", [7]),
        ("ras-missing-rank.txt", "hung", "stalled_rank", [3]),
        ("rccl-2.22-socket-fallback.log", "slow", "transport_fallback", list(range(8))),
        ("2.12-ib-no-gdr-2nodes.log", "slow", "transport_fallback", list(range(8))),
    ],
)
def test_samples_with_a_known_cause(name, status, cause, ranks):
    verdict = why(shared(f"samples/nccl/{name}"))
    assert (verdict.status, [(finding.cause, finding.ranks) for finding in verdict.findings]) == (
        status,
        [(cause, ranks)],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "nccl/2.27-roce-qpn-2nodes.log",
        "nccl/rccl-2.22-roce-merged-nics.log",
        "nccl/ras-healthy.txt",
        "progress/deepspeed-chat.log",
        "progress/nemo-mllog-72gpu.log",
        "progress/megatron-2021-32gpu.log",
    ],
)
def test_samples_of_healthy_jobs_accuse_nothing(name):
    verdict = why(shared(f"samples/{name}"))
    assert (verdict.status, verdict.findings) == ("healthy" if verdict.pace else "unknown", [])
