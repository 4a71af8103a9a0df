"""Files from real GPU runs get the answer that their SOURCES.md describes."""

import pytest

from tests.correlator.training.runs import why_of
from tests.support import shared


def real(name):
    return why_of(shared(f"samples/runs/{name}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step_s"), [("speedrun.log.gz", 0.15), ("fairseq.log.gz", 0.30), ("llama-factory.jsonl", 2.4)]
)
def test_a_steady_run_is_healthy_at_its_pace(name, step_s):
    verdict = real(name)
    assert (verdict.status, verdict.findings) == ("healthy", [])
    assert verdict.pace[0].usual_s == pytest.approx(step_s, rel=0.03)


def test_an_evaluation_inside_a_sampled_step_counts_once_and_is_not_lost():
    verdict = real("nanogpt.log")
    assert (verdict.status, verdict.findings) == ("healthy", [])
    assert verdict.window.seconds == pytest.approx(2550, rel=0.01)
    assert verdict.time_budget["evaluation"] > 0


def test_the_trace_of_one_rank_blames_no_rank():
    verdict = real("kineto-rank-0.json.gz")
    assert ([time.rank for time in verdict.rank_times], verdict.findings) == ([0], [])
    assert {"compute", "exposed_communication", "idle"} <= verdict.time_budget.keys()


def test_one_run_of_nccl_tests_gives_its_bandwidth_and_no_judgement():
    verdict = real("nccl-allreduce.log")
    assert (verdict.status, verdict.findings) == ("unknown", [])
    assert "235 GB/s" in verdict.summary
