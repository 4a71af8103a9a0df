"""Small records, and the product as a user runs it."""

import itertools
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from fabriclens.model.questions.queries import ExportQuery
from fabriclens.model.records import KINDS
from tests.requirements import require

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
FIXTURES = ROOT / "tests/fixtures"
T0 = 1_780_000_200
_ports = itertools.count(20_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


def shared(path):
    """The samples are other people's, so a checkout may well be without all of them, but not without some."""
    if not SHARED.exists():
        pytest.skip("needs the samples in ../shared")
    require((SHARED / path).exists(), f"../shared/{path}")
    return SHARED / path


def store(backend, **records):
    receipt = backend.ingest(records)
    assert receipt.rejected == []
    assert receipt.skipped == []


def dump(backend, **query):
    """All that is stored, as CSV text by kind."""
    texts = {kind: "".join(backend.export(kind, ExportQuery(**query))) for kind in KINDS}
    return {kind: text for kind, text in texts.items() if text}


def operators_client(backend, **options):
    """Calls the application in this process, where no socket tells whose call it is."""
    from starlette.testclient import TestClient

    from fabriclens.api.app import create_app
    from fabriclens.api.authentication import Authenticator
    from fabriclens.config.serve import AccessConfig

    token = "the-token-of-an-operator"
    app = create_app(backend, authenticator=Authenticator(AccessConfig(operator_tokens=[token])), **options)
    return TestClient(app, headers={"Authorization": f"Bearer {token}"})


def _command(arguments, env):
    clean = {
        name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "FABRICLENS_"))
    }
    return {
        "args": [sys.executable, "-m", "fabriclens", *map(str, arguments)],
        "env": clean | (env or {}),
        "text": True,
    }


def fabriclens(*arguments, env=None):
    return subprocess.run(**_command(arguments, env), capture_output=True, timeout=120)


def answered(*arguments, env=None):
    done = fabriclens(*arguments, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refused(*arguments, env=None):
    """The one line of a failed command."""
    done = fabriclens(*arguments, env=env)
    assert done.returncode != 0
    assert done.stdout == ""
    [line] = done.stderr.splitlines()
    return line


@contextmanager
def running(*arguments, env=None):
    with subprocess.Popen(
        **_command(arguments, env), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(*arguments):
    """Yields the URL of a server on a free loopback port."""
    with running("serve", "--port", 0, *arguments) as process:
        line = process.stderr.readline()
        url = re.search(r"https?://\S+", line)
        assert url, line
        yield url[0]


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def free_port(kind=socket.SOCK_STREAM):
    """Below the range that the kernel hands out, so that it stays free across a restart."""
    while True:
        with socket.socket(type=kind) as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port
