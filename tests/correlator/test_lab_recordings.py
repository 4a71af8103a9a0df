"""Real recordings that a simulator would not have thought of."""

from fabriclens.model.queries import WhyQuery
from fabriclens.recordings.reading import checked_recording
from tests.correlator.scenes import roots
from tests.support import FIXTURES


def why(lens, name, job):
    with checked_recording([FIXTURES / "recordings" / name]) as recording:
        lens.store_all(recording.batches())
    return lens.why(job, WhyQuery())


def test_congestion_is_named_though_the_job_stays_a_little_slow_after_it(lens):
    verdict = why(lens, "slow-after-collision", "victim")
    assert sorted(roots(verdict)) == [("congestion", "leaf1 up2"), ("unexplained", "")]


def test_a_cable_that_loses_both_ways_is_one_finding(lens):
    [finding] = why(lens, "loss-both-ways", "3").findings
    assert (finding.cause, {str(finding.location), str(finding.peer)}) == (
        "link_errors",
        {"leaf2 up1", "spine1 swp2"},
    )
    assert len(finding.intervals) == 1


def test_a_silent_loss_is_placed_within_seconds(lens):
    """Each end's count wobbles by hundreds of packets; the two directions together do not."""
    [finding] = why(lens, "loss-for-seconds", "1").findings
    assert (finding.cause, {str(finding.location), str(finding.peer)}) == (
        "link_errors",
        {"n1 eth0", "leaf1 swp1"},
    )
