"""A real server with TLS, a real munged, and the commands as users run them."""

import getpass
import json
import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest

from fabriclens.client import Client
from fabriclens.config import Config
from fabriclens.credentials import CredentialAuth
from fabriclens.model.errors import DeniedError
from fabriclens.model.sender_tokens import token_for
from tests.certificates import self_signed
from tests.requirements import need
from tests.support import T0, answered, eventually, refused, serving

KEY = "an-agent-key-of-some-length"
TOKEN = token_for(None, KEY)


@pytest.fixture
def munge_socket(tmp_path):
    need("munged")
    subprocess.run(["mungekey", "--create", f"--keyfile={tmp_path}/key"], check=True)
    files = (
        f"--{name}={tmp_path}/{name.split('-')[0]}"
        for name in ("key-file", "socket", "pid-file", "seed-file")
    )
    with subprocess.Popen(["munged", "--foreground", "--force", *files], stderr=subprocess.DEVNULL) as daemon:
        try:
            eventually((tmp_path / "socket").exists)
            yield tmp_path / "socket"
        finally:
            daemon.terminate()


@pytest.mark.slow
def test_a_user_needs_no_token(tmp_path, munge_socket):
    certificate, key = self_signed(tmp_path)
    (config := tmp_path / "c.toml").write_text(
        f'munge_socket = "{munge_socket}"\nca_file = "{certificate}"\n'
        f'[serve]\ncertificate_file = "{certificate}"\nkey_file = "{key}"\n'
        f'[serve.access]\nmunge = true\nagent_tokens = ["{KEY}"]'
    )
    trust = ssl.create_default_context(cafile=certificate)
    with (
        serving("--config", config, "--data", tmp_path / "data") as url,
        httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=60) as http,
    ):
        jobs = [
            {"job": job, "start": T0, "user": user} for job, user in (("1", getpass.getuser()), ("2", "x"))
        ]
        http.post("/api/v1/records", json={"jobs": jobs}, headers={"Authorization": f"Bearer {TOKEN}"})
        options = ("--config", config, "--server", url)
        assert [job["job"] for job in json.loads(answered("jobs", "--json", *options))["jobs"]] == ["1"]
        assert "only operators" in refused("export", tmp_path / "out", *options)
        assert "may only send records" in refused("jobs", *options, env={"FABRICLENS_TOKEN": TOKEN})
        assert "set ca_file" in refused("jobs", "--server", url)
        for payload, statuses in (("fabriclens", [200, 401]), ("for slurm", [401])):
            made = subprocess.check_output(
                ["munge", f"--socket={munge_socket}", f"--string={payload}"], text=True
            )
            headers = {"Authorization": f"Munge {made.strip()}"}
            assert [http.get("/api/v1/jobs", headers=headers).status_code for _ in statuses] == statuses
        assert "Secure" in http.get(answered("login", *options).strip()).headers["set-cookie"]
        assert http.get("/api/v1/jobs").json()["total"] == 1


@pytest.mark.slow
def test_serve_refuses_an_open_address_without_authentication(tmp_path):
    assert "is not a loopback address" in refused(
        "serve", "--host", "0.0.0.0", "--port", 0, "--data", tmp_path
    )


@pytest.mark.slow
def test_serve_refuses_to_take_credentials_in_the_clear(tmp_path):
    (config := tmp_path / "c.toml").write_text(f'[serve.access]\nagent_tokens = ["{KEY}"]')
    assert "in the clear" in refused("serve", "--host", "0.0.0.0", "--config", config, "--data", tmp_path)


@pytest.mark.parametrize("token", [TOKEN, ""])
@pytest.mark.parametrize(
    ("url", "plain_http", "is_sent"),
    [
        ("http://lens.example", False, False),
        ("http://localhost.example", False, False),
        ("http://lens.example", True, True),
        ("https://lens.example", False, True),
        ("http://127.0.0.1", False, True),
    ],
)
def test_a_client_sends_no_credential_in_the_clear_unasked(monkeypatch, token, url, plain_http, is_sent):
    seen = []

    def challenge(request):
        seen.append(request.headers.get("authorization"))
        return httpx.Response(401, headers={"WWW-Authenticate": "Bearer, Munge"})

    monkeypatch.setattr(CredentialAuth, "_munge", lambda _: "credential")
    proof = CredentialAuth(Config(agent_token=token, plain_http=plain_http).agent_credentials())
    with httpx.Client(transport=httpx.MockTransport(challenge), auth=proof) as http, suppress(DeniedError):
        http.get(url)
    assert any(seen) == is_sent


def test_a_password_in_the_address_is_a_credential_too():
    with pytest.raises(DeniedError, match="in the clear"):
        Client("http://user:password@lens.example")
