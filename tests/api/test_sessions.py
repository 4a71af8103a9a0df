"""Links and sessions, also across a restart."""

from contextlib import closing

import pytest
from starlette.testclient import TestClient

from fabriclens.api.app import create_app
from fabriclens.api.authentication import Authenticator
from fabriclens.client import Client
from fabriclens.config.serve import AccessConfig
from fabriclens.model.access import Credentials
from fabriclens.service.detector_client import DetectorClient
from tests.support import serving

ALICE, OPERATOR, OTHER = (f"the-token-of-{name}-here" for name in ("alice", "operator", "other"))
SETTINGS = {"user_tokens": {"<alice>": ALICE}, "operator_tokens": [OPERATOR]}
HTML = {"Accept": "text/html"}


@pytest.fixture
def start(backend, tmp_path):
    """Gives a browser at a newly started server."""

    def started(cookies=None, **changes):
        app = create_app(backend, authenticator=Authenticator(AccessConfig(**SETTINGS | changes), tmp_path))
        return TestClient(app, cookies=cookies, follow_redirects=False, client=("192.0.2.1", 1))

    return started


def link_for(browser, token):
    return browser.post("/api/v1/login", headers={"Authorization": f"Bearer {token}"}).json()["path"]


def signed_in(browser, token):
    assert browser.get(link_for(browser, token)).status_code == 303
    return dict(browser.cookies)


@pytest.mark.parametrize(
    ("token", "change"), [(ALICE, {"user_tokens": {}}), (OPERATOR, {"operator_tokens": [OTHER]})]
)
def test_a_session_and_a_link_end_with_their_token(start, token, change):
    cookies, link = signed_in(start(), token), link_for(start(), token)
    assert start(cookies).get("/api/v1/jobs").status_code == 200
    assert start(cookies, **change).get("/api/v1/jobs").status_code == 401
    assert start(**change).get(link).status_code == 401


def test_a_session_ends_with_the_proxy_that_vouched_for_it(start):
    proxy = {"proxy_header": "X-User", "trusted_proxies": ["192.0.2.1"]}
    browser = start(**proxy)
    browser.get(browser.post("/api/v1/login", headers={"X-User": "bob"}).json()["path"])
    assert [start(dict(browser.cookies), **c).get("/api/v1/jobs").status_code for c in (proxy, {})] == [
        200,
        401,
    ]


def test_a_link_works_once(start):
    link = link_for(browser := start(), ALICE)
    assert [http.get(link).status_code for http in (browser, browser)] == [303, 401]
    assert start().get(link).status_code == 401


def test_signing_out_ends_every_copy_of_that_session_and_no_other(start):
    other = signed_in(start(), ALICE)
    cookies = signed_in(browser := start(), ALICE)
    assert "Signed in as &lt;alice&gt; (user)</span><button>Sign out" in browser.get("/timeline").text
    assert "Signed out" in browser.post("/logout").text
    assert not browser.cookies
    assert [start(kept).get("/api/v1/jobs").status_code for kept in (cookies, other)] == [401, 200]


@pytest.mark.parametrize(
    ("asked", "reached"),
    [("/job?job=7&from=2026-12-01T10:00Z&q=a%20b%26c",) * 2, ("http://testserver//example.org/", "/")],
)
def test_signing_in_leads_on_to_the_page_that_was_asked_for(start, asked, reached):
    browser = start()
    door = browser.get(asked, headers=HTML)
    assert (door.status_code, "<h1>Sign in</h1>" in door.text) == (401, True)
    browser.get("/favicon.ico")
    browser.get("/login?ticket=stale", headers=HTML)
    assert browser.get(link_for(browser, ALICE)).headers["location"] == reached
    assert browser.get(link_for(browser, ALICE)).headers["location"] == "/"


@pytest.mark.slow
def test_several_servers_know_each_others_links_and_sign_outs(backend, tmp_path):
    (config := tmp_path / "c.toml").write_text(f'[serve.access]\noperator_tokens = ["{OPERATOR}"]')
    with (
        serving("--config", config, "--data", tmp_path / "detector") as url,
        closing(Client(url, 60, Credentials(OPERATOR))) as client,
    ):
        browsers = []
        for _ in range(2):
            authenticator = Authenticator(AccessConfig(**SETTINGS, signing_key=OTHER))
            authenticator.spent = DetectorClient(client)
            browsers.append(
                TestClient(create_app(backend, authenticator=authenticator), follow_redirects=False)
            )
        one, other = browsers
        link = link_for(one, ALICE)
        assert [browser.get(link).status_code for browser in browsers] == [303, 401]
        other.cookies.update(dict(one.cookies))
        assert other.get("/api/v1/jobs").status_code == 200
        one.post("/logout")
        assert other.get("/api/v1/jobs").status_code == 401
