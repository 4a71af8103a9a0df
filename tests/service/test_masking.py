import pytest

from fabriclens.model.access import Caller
from fabriclens.model.errors import NotFoundError
from fabriclens.model.queries import JobsQuery, WhyQuery
from fabriclens.service.masking import Mask
from fabriclens.service.sight import Sight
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
    assert Mask({"1", "21"}, {"2", "22", "a b"}).text(text) == masked


def test_a_reused_id_and_a_job_without_an_owner(lens):
    store(
        lens,
        jobs=[
            {"job": "1", "start": T0, "end": T0 + 50, "user": "alice"},
            {"job": "1", "start": T0 + 50, "user": "bob", "uid": 7},
            {"job": "2", "start": T0, "uid": 7},
            {"job": "3", "start": T0},
        ],
    )
    alice = Sight(lens, Caller("user", "alice", 7))
    assert [(run.job, run.user) for run in alice.jobs(JobsQuery()).jobs] == [("2", None), ("1", "alice")]
    assert alice.why("1", WhyQuery()).user == "alice"
    for job, query in (("1", WhyQuery(at=T0 + 60)), ("2", WhyQuery(baseline="1")), ("3", WhyQuery())):
        with pytest.raises(NotFoundError):
            alice.why(job, query)
