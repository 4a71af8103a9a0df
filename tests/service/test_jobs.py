"""Finding the run that a user means."""

import pytest

from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.questions.queries import JobsQuery, WhyQuery
from tests.support import T0, store

AWKWARD = "x'); DROP TABLE jobs; --\\\t{cluster}%s\0é"


@pytest.fixture
def known(backend):
    runs = [
        {"job": "7", "start": T0, "end": T0 + 100, "name": "llama", "user": "a"},
        {"job": "7", "start": T0 + 200, "name": "llama", "user": "a"},
        {"job": "9", "start": T0 + 300, "name": "llama", "user": "b"},
        {"job": "9.1", "start": T0},
        {"job": "12", "start": T0, "alias": "10_3"},
        {"job": "team-a/llama.v2", "start": T0},
        {"job": AWKWARD, "start": T0, "name": AWKWARD},
        {"job": "40", "start": T0},
        {"job": "40", "start": T0, "cluster": "other"},
    ]
    steps = [{"job": job, "step": step, "start": T0 + 310} for job in ("7", "9", "12") for step in ("0", "1")]
    store(backend, jobs=runs, steps=steps, host_samples=[{"ts": T0 + t, "host": "n1"} for t in (1, 400)])
    return backend


@pytest.mark.slow
def test_the_ways_to_name_a_run(known):
    def picked(reference, **query):
        verdict = known.why(reference, WhyQuery(**query))
        return verdict.job, verdict.run_start.timestamp() - T0, verdict.steps

    assert picked("7") == ("7", 200, ["0", "1"])
    assert picked("7", at=T0 + 50) == ("7", 0, ["0"])
    assert picked("7", end=T0 + 90) == ("7", 0, ["0"])
    assert picked("7.1") == picked("7", step="1") == ("7", 200, ["1"])
    assert picked("9.1")[0] == "9.1"
    assert picked("10_3.1") == ("12", 0, ["1"])
    assert picked("llama")[0] == "9"
    assert picked("llama", user="a")[0] == "7"
    assert picked("team-a/llama.v2")[0] == "team-a/llama.v2"
    assert picked(AWKWARD)[0] == AWKWARD
    assert known.why("40", WhyQuery(cluster="other")).cluster == "other"


def test_what_cannot_be_found_is_explained(known):
    for reference, query, error, message in (
        ("8", {}, NotFoundError, "no job has the id or name '8'"),
        ("10", {}, NotFoundError, "is an array; name one of its tasks, such as 10_3"),
        ("7.5", {}, NotFoundError, "its steps are 0, 1"),
        ("7", {"at": T0 + 150}, NotFoundError, "was not running at"),
        ("7", {"baseline": "nothing"}, NotFoundError, "'nothing'"),
        ("40", {}, BadInputError, "choose one with --cluster"),
    ):
        with pytest.raises(error, match=message):
            known.why(reference, WhyQuery(**query))


def test_a_job_without_samples_is_unknown(known):
    assert {known.why(job, WhyQuery(cluster="default")).status for job in ("7", "12", "40")} == {"unknown"}


def test_listing(known):
    assert [run.job for run in known.jobs(JobsQuery(user="a")).jobs] == ["7", "7"]
    assert [run.end for run in known.jobs(JobsQuery(user="a", running=True)).jobs] == [None]
    newest = known.jobs(JobsQuery(limit=1))
    assert ([run.job for run in newest.jobs], newest.total) == (["9"], 9)


def test_a_new_run_ends_one_whose_end_was_never_reported(backend):
    store(backend, jobs=[{"job": "7", "start": T0}, {"job": "7", "start": T0 + 50}])
    assert [run.end and run.end.timestamp() for run in backend.jobs(JobsQuery()).jobs] == [None, T0 + 50]
