"""PyTorch's traces: where each rank's time went, and which one the others wait for."""

import json

import pytest

from tests.correlator.training.runs import START, why_of
from tests.formats.reading import written


def trace(folder, rank, compute_ms):
    """Ten steps of a second. An all-reduce overlaps the last 100 ms of computing, and fills the rest."""

    def event(category, name, start_ms, end_ms):
        times = {"ts": 1000 * start_ms, "dur": 1000 * (end_ms - start_ms)}
        return {"ph": "X", "cat": category, "name": name, **times}

    events = []
    for start in range(0, 10_000, 1000):
        events += [
            event("user_annotation", f"ProfilerStep#{start // 1000}", start, start + 1000),
            event("kernel", "sm90_xmma_gemm_bf16", start, start + compute_ms),
            event("kernel", "ncclDevKernel_AllReduce_Sum_bf16", start + compute_ms - 100, start + 1000),
        ]
    document = {
        "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": 2},
        "host_name": f"n{rank}",
        "baseTimeNanoseconds": int(START.timestamp()) * 10**9,
        "traceEvents": events,
    }
    return written(folder, json.dumps(document), f"n{rank}.pt.trace.json")


def test_the_rank_that_waits_least_is_the_late_one(tmp_path):
    verdict = why_of(trace(tmp_path, 0, compute_ms=500), trace(tmp_path, 1, compute_ms=900))
    times = {t.rank: (t.compute_s, t.exposed_communication_s, t.idle_s) for t in verdict.rank_times}
    assert times == {0: (5, 5, 0), 1: (9, 1, 0)}
    [finding] = verdict.findings
    assert (finding.cause, finding.ranks, finding.location.device) == ("slow_rank", [1], "n1")
    assert finding.lost_s == 4


def test_ranks_that_wait_alike_have_no_late_one(tmp_path):
    verdict = why_of(trace(tmp_path, 0, compute_ms=590), trace(tmp_path, 1, compute_ms=610))
    assert verdict.findings == []
    assert verdict.time_budget == pytest.approx({"compute": 6, "exposed_communication": 4}, abs=0.01)
    assert any(line.startswith("A late rank") for line in verdict.ruled_out)
