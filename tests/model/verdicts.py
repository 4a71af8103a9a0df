"""Verdicts that no correlator reached, for tests of how one is shown."""

from fabriclens.model.answers.verdict import Finding, Interval, Verdict
from tests.support import T0


def verdict_with(**of_finding):
    finding = Finding(**{"cause": "cpu_contention", "confidence": "medium", "action": "Act."} | of_finding)
    window = Interval.between(T0, T0 + 600)
    return Verdict(
        job="1",
        cluster="default",
        run_start=window.start,
        window=window,
        status="slow",
        summary="Job 1 was slow.",
        findings=[finding],
    )
