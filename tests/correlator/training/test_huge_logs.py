"""A log that is too long to read whole keeps its stalls and its last words."""

import pytest

from fabriclens.formats.logs import sampling
from tests.correlator.training.runs import Run, judged, losses


def test_a_stall_and_the_last_error_survive_sampling(tmp_path, monkeypatch):
    # A smaller sample than usual keeps this quick.
    monkeypatch.setattr(sampling, "MAX_LINES", 5000)
    last = sampling.SAMPLED_FROM_LINES + 1234
    run = Run().train(100_003).wait(3600).train(last)
    verdict = judged(tmp_path, run.print("[rank5]: RuntimeError: CUDA error: out of memory"))
    assert any("sampl" in note for note in verdict.blind_spots)
    assert verdict.pace[0].usual_s == pytest.approx(2, abs=0.01)
    assert losses(verdict) == {"stalls": pytest.approx(3600, abs=5)}
    assert (verdict.status, verdict.findings[0].cause) == ("failed", "out_of_memory")
    assert verdict.findings[0].ranks == [5]
    assert f"step {last}" in verdict.summary.replace(",", "")
