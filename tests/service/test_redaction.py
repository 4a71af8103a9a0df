import pytest

from fabriclens.model.access import Caller
from fabriclens.model.answers.verdict import Alternative
from fabriclens.model.errors import NotFoundError
from fabriclens.model.questions.queries import JobsQuery, WhyQuery
from fabriclens.service.access.authorization import AuthorizedBackend
from fabriclens.service.access.redaction import Redactor
from tests.model.verdicts import verdict_with
from tests.support import T0, store


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("job 2 sent 2 Gb/s on leaf2, 2% of job 1's", "another job sent 2 Gb/s on leaf2, 2% of job 1's"),
        ("move jobs 1, 2, a b off leaf2.", "move job 1 and other jobs off leaf2."),
        ("shared with jobs 2, 22 and 1,200 more.", "shared with other jobs."),
        ("jobs that may also cross it: 22", "jobs that may also cross it: another job"),
        ("slower than job 21", "slower than job 21"),
    ],
)
def test_only_ids_of_others_are_masked(text, masked):
    assert Redactor({"1", "21"}, {"2", "22", "a b"}).text(text) == masked


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("job 2 sent 40% of its sampled traffic", ["another job is in its sampled traffic"]),
        ("job 2 is routed over it and sent 380 Gb/s", ["another job is routed over it"]),
        ("job 2 may cross it and got 90 congestion notices/s (usually 1)", ["another job may cross it"]),
        (
            "job 2 sent 9 Gb/s from NICs on leaf1 that its queue slowed too",
            ["its queue slowed another job too"],
        ),
        ("10:02:11 job 2 started on gpu07", ["another job started nearby"]),
        ("jobs that may also cross it: 1, 2", ["jobs that may also cross it: job 1 and another job"]),
        ("job 2 trains on 512 GPUs", []),
        ("job 1 is routed over it and sent 380 Gb/s", ["job 1 is routed over it and sent 380 Gb/s"]),
    ],
)
def test_evidence_tells_no_figure_of_anothers_job(line, told):
    assert Redactor({"1"}, {"2"}).evidence([line]) == told


def test_an_alternative_hides_what_an_action_hides():
    advice = "Move job 2 off leaf1, and watch job 1."
    verdict = verdict_with(action=advice, alternatives=[Alternative(cause="congestion", test=advice)])
    [told] = Redactor({"1"}, {"2"}).verdict(verdict).findings
    assert told.alternatives[0].test == told.action == "Move another job off leaf1, and watch job 1."
    assert verdict.findings[0].alternatives[0].test == advice


def test_a_reused_id_and_a_job_without_an_owner(backend):
    store(
        backend,
        jobs=[
            {"job": "1", "start": T0, "end": T0 + 50, "user": "alice"},
            {"job": "1", "start": T0 + 50, "user": "bob", "uid": 7},
            {"job": "2", "start": T0, "uid": 7},
            {"job": "3", "start": T0},
        ],
    )
    alice = AuthorizedBackend(backend, Caller("user", "alice", 7))
    assert [(run.job, run.user) for run in alice.jobs(JobsQuery()).jobs] == [("2", None), ("1", "alice")]
    assert alice.why("1", WhyQuery()).user == "alice"
    for job, query in (("1", WhyQuery(at=T0 + 60)), ("2", WhyQuery(baseline="1")), ("3", WhyQuery())):
        with pytest.raises(NotFoundError):
            alice.why(job, query)
