"""Against a real server process on loopback."""

import gzip
import json
import time
from contextlib import closing

import httpx
import pytest

from fabriclens.client import Client
from fabriclens.config.serve import LimitsConfig
from fabriclens.model.errors import NotFoundError
from fabriclens.model.questions.queries import WhyQuery
from fabriclens.model.records import KINDS
from tests.support import T0, serving


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving("--data", tmp_path_factory.mktemp("data")) as address:
        yield address


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.slow
def test_it_binds_to_loopback(url):
    assert url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_good_records_are_stored_and_bad_ones_listed(http, pack):
    body = {"jobs": [{"job": "1", "start": T0, "mood": "fine"}, {"job": "2"}], "weather": [{}]}
    sent = time.time()
    reply = http.post("/api/v1/records", content=pack(json.dumps(body).encode())).json()
    assert sent <= reply.pop("received") <= time.time()
    assert reply == {
        "accepted": {"jobs": 1},
        "rejected": [{"kind": "jobs", "row": 1, "error": "start is required"}],
        "skipped": ["jobs.mood", "weather"],
    }
    assert http.get("/api/v1/jobs/1/why").json()["status"] == "unknown"


@pytest.mark.parametrize("job", ["team/a.b", "..", "a b?c#d%2F", "why", "é/why"])
def test_any_job_id_survives_the_url(url, job):
    with closing(Client(url)) as client:
        client.send({"jobs": [{"job": job, "start": T0}]})
        assert client.why(job, WhyQuery(start=T0 - 0.5)).job == job
        with pytest.raises(NotFoundError, match="no job has the id"):
            client.why(job + "x", WhyQuery())


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{", 400, "not valid JSON"),
        (b"[]", 400, "must be an object"),
        (b"\x1f\x8bxx", 400, "not valid gzip"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(http, body, status, message):
    reply = http.post("/api/v1/records", content=body)
    assert reply.status_code == status
    assert message in reply.json()["error"]


def test_a_body_that_unpacks_too_large_is_refused(http):
    reply = http.post(
        "/api/v1/records", content=gzip.compress(b" " * (round(LimitsConfig().body_mb * 2**20) + 1), 1)
    )
    assert reply.status_code == 413


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("jobs/none/why", 404, "no job"),
        ("jobs/1/why?from=yesterday", 422, "from 'yesterday': is neither"),
        ("impact?from=9&to=3", 422, "from must be earlier than to"),
        ("jobs?limit=0", 422, "limit"),
        ("records/weather", 404, "no kind of record"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(http, path, status, message):
    reply = http.get(f"/api/v1/{path}")
    assert reply.status_code == status
    assert message in reply.json()["error"]


def test_the_openapi_document_follows_from_the_records(http):
    body = http.get("/openapi.json").json()["paths"]["/api/v1/records"]["post"]["requestBody"]
    kinds = body["content"]["application/json"]["schema"]["properties"]
    assert kinds.keys() == KINDS.keys()
    assert kinds["port_samples"]["items"]["required"] == ["ts", "interval_s", "device", "port"]
    described = kinds["port_samples"]["items"]["properties"]["tx_bytes"]["description"]
    assert described == "Bytes sent. Unit: bytes."
    assert http.get("/", follow_redirects=True).status_code == 200
