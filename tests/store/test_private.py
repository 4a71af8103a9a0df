"""No other account can read what is written."""

import os
from contextlib import closing

import pytest

from fabriclens.collectors.runtime.saved_state import SavedState
from fabriclens.collectors.runtime.spool import Spool
from fabriclens.model.answers.alerts import SilenceRequest
from fabriclens.service.backend import LocalBackend
from tests.support import T0, answered

JOBS = {"jobs": [{"job": "1", "start": T0}]}


@pytest.fixture(autouse=True)
def careless_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(path):
    """The files with content that another account can reach and read."""
    if not path.stat().st_mode & 0o077:
        return []
    if path.is_file():
        return [path.name] if path.stat().st_size and path.name != "lock" else []
    return [name for entry in path.iterdir() for name in open_to_others(entry)]


def fill(folder):
    with closing(LocalBackend.open(folder, create=True)) as backend:
        backend.ingest(JOBS)
        backend.silence(SilenceRequest(cause="link_down"))


def test_a_data_folder_is_private_and_an_existing_one_becomes_so(tmp_path):
    fill(data := tmp_path / "data")
    assert data.stat().st_mode & 0o777 == 0o700
    for path in (data, *data.iterdir()):
        path.chmod(0o755)
    assert open_to_others(data)
    LocalBackend.open(data).close()
    assert data.stat().st_mode & 0o777 == 0o700


def test_a_shared_folder_keeps_its_mode_and_shows_nothing(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (shared / "notes").write_text("ours")
    fill(shared)
    assert open_to_others(shared) == ["notes"]


@pytest.mark.slow
def test_exports_and_reports_are_private_wherever_they_are_put(tmp_path):
    fill(data := tmp_path / "data")
    (out := tmp_path / "out").mkdir()
    (out / "old.html").write_text("an earlier report")
    answered("export", out, "--data", data)
    for name in ("old.html", "new.html"):
        answered("why", "1", "--data", data, "--html", out / name)
    assert {file.name for file in out.iterdir()} == {
        "jobs.csv.gz",
        "history.ndjson.gz",
        "old.html",
        "new.html",
    }
    assert open_to_others(out) == []


def test_a_spool_and_a_collectors_state_are_private(tmp_path):
    (spooled := tmp_path / "state/spool").mkdir(parents=True)
    with closing(Spool(spooled, 10**6)) as spool:
        spool.append(JOBS)
    SavedState(tmp_path / "state/jobs.json").save(JOBS)
    assert (tmp_path / "state/jobs.json").exists()
    assert open_to_others(tmp_path / "state") == []
