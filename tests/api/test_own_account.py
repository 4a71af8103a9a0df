"""A server without access settings."""

import http.client
import os
import socket
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from starlette.testclient import TestClient

from fabriclens.api.app import create_app
from fabriclens.api.authentication import Authenticator
from fabriclens.api.own_account import owner_of
from fabriclens.config.serve import AccessConfig
from tests.requirements import require
from tests.support import serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
NOBODY = 65534


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with serving("--data", tmp_path_factory.mktemp("own") / "data") as url:
        yield urlsplit(url).port


def call(port, path="/api/v1/jobs", method="GET", uid=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.connect()
        if uid is not None:
            os.fchown(connection.sock.fileno(), uid, -1)
        connection.request(method, path, "{}" if method == "POST" else None, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


@pytest.mark.slow
def test_its_own_account_gets_in_under_a_loopback_name_only(port):
    for host in (f"localhost:{port}", "127.0.0.1", "[::1]:9000"):
        assert call(port, Host=host)[0] == 200
    for host in (f"other.example:{port}", "localhost.example", "127.0.0.1.example", "[", ""):
        assert call(port, Host=host)[0] == call(port, "/api/v1/records", "POST", Host=host)[0] == 403
    assert "Signed in as " in call(port, "/")[1]


def test_another_account_is_refused(port):
    require(os.geteuid() == 0, "root, to give a socket to another account")
    for path, method in (("/api/v1/jobs", "GET"), ("/api/v1/records", "POST"), ("/", "GET")):
        status, text = call(port, path, method, NOBODY)
        assert (status, "only the account that runs this server" in text) == (403, True)


def test_a_caller_whose_account_cannot_be_told_is_refused(backend):
    reply = TestClient(create_app(backend), "http://localhost").get("/api/v1/jobs")
    assert (reply.status_code, "which account is calling" in reply.text) == (403, True)


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_a_closed_socket_is_nobodys(family, host):
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"needs {host}")
    with listener, socket.create_connection(listener.getsockname()[:2], 10) as client:
        ends = client.getsockname()[:2], client.getpeername()[:2]
        assert owner_of(*ends) == os.geteuid()
        client.close()
        assert owner_of(*ends) is None


@pytest.mark.parametrize(("is_demo", "status"), [(True, 200), (False, 403)])
def test_where_the_account_cannot_be_told_only_the_demo_answers(backend, is_demo, status):
    app = create_app(backend, authenticator=Authenticator(AccessConfig(), is_demo=is_demo))
    assert TestClient(app, "http://localhost").get("/api/v1/status").status_code == status
    assert TestClient(app, "http://example.org").get("/api/v1/status").status_code == 403
