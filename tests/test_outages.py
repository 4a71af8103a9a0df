"""Nothing lost and nothing doubled, whatever is killed or full."""

import csv
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress

import pytest

from fabriclens.client import Client
from fabriclens.model.answers.reports import OffendersQuery
from fabriclens.model.errors import UnavailableError
from fabriclens.model.questions.queries import ExportQuery, ImpactQuery, JobsQuery
from fabriclens.service.backend import LocalBackend
from fabriclens.simulator.records import emit
from fabriclens.store import digests
from tests.clickhouse import Process
from tests.collectors.counting_agent import PORTS
from tests.correlator.scenes import collision, scene
from tests.requirements import require
from tests.support import T0, dump, eventually, free_port, serving, store

pytestmark = pytest.mark.slow

AGENTS = ("n1", "n2", "n3")


def stored(client):
    rows = csv.DictReader("".join(client.export("port_samples", ExportQuery())).splitlines())
    return sorted((row["device"], int(row["tx_bytes"]), int(row["port"])) for row in rows)


def count(client):
    with suppress(UnavailableError):
        return len(stored(client))
    return 0


@pytest.mark.parametrize(
    ("engine", "kills"), [("shards", {"server": 5, "shard": 6, "agent": 9}), ("embedded", {"server": 2})]
)
def test_after_kills_exactly_the_spooled_rows_are_stored(request, tmp_path, engine, kills):
    port, chance = free_port(), random.Random(7)
    options = ["--port", str(port), "--data", tmp_path / "data"]
    shard = None
    if engine == "shards":
        cluster = request.getfixturevalue("shards")
        shard, options = cluster.servers[1], [*options, "--clickhouse", cluster.url()]
    server = Process([sys.executable, "-m", "fabriclens", "serve", *options], port)
    program = [sys.executable, "-m", "tests.collectors.counting_agent"]
    agents = [Process([*program, name, tmp_path, f"127.0.0.1:{port}"], None) for name in AGENTS]
    order = [victim for victim, times in kills.items() for _ in range(times)]
    chance.shuffle(order)
    with ExitStack() as stack, closing(Client(f"127.0.0.1:{port}")) as client:
        for process in (server, *agents):
            process.start()
            stack.callback(process.kill)
        for victim in order:
            # Each kill meets agents that are getting through.
            before = eventually(lambda: count(client))
            eventually(lambda before=before: count(client) > before)
            time.sleep(chance.uniform(0, 0.3))
            process = {"server": server, "shard": shard, "agent": chance.choice(agents)}[victim]
            process.kill()
            process.start()
            if process.port:
                process.wait()
        (tmp_path / "stop").touch()
        eventually(lambda: len(list(tmp_path.glob("*.finished"))) == len(AGENTS))
        polls = {name: (tmp_path / f"{name}.ledger").stat().st_size for name in AGENTS}
        spooled = [(name, n, p) for name in AGENTS for n in range(polls[name]) for p in range(PORTS)]
        eventually(lambda: count(client) >= len(spooled), 90)
        eventually(lambda: not list(tmp_path.glob("*.spool/*.gz")))
        assert min(polls.values()) > 20
        assert stored(client) == spooled


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk]
    require(os.geteuid() == 0 and subprocess.run(mount).returncode == 0, "root, to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_named_and_writing_goes_on_once_there_is_room(small_disk):
    with serving("--data", small_disk / "data") as url, closing(Client(url)) as client:
        client.send({"jobs": [{"job": "before", "start": T0}]})
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(24 * 2**20))
        with pytest.raises(UnavailableError, match="is full; free some space"):
            client.send({"jobs": [{"job": "after", "start": T0}]})
        assert [run.job for run in client.jobs(JobsQuery()).jobs] == ["before"]
        (small_disk / "filler").unlink()
        client.send({"jobs": [{"job": "after", "start": T0}]})
        assert len(dump(client)["jobs"].splitlines()) == 3


def test_on_a_full_disk_episodes_are_found_and_are_stored_once_there_is_room(small_disk, monkeypatch):
    monkeypatch.setattr(digests, "MIN_SAMPLES", 1)
    with closing(LocalBackend.open(small_disk / "data", create=True)) as backend:
        backend.store_all(emit(collision(scene())))
        # A merge would free some room.
        backend.engine.execute("SYSTEM STOP MERGES")
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(24 * 2**20))
        impact = backend.impact(ImpactQuery())
        assert {episode.cause for episode in impact.episodes} == {"congestion"}
        assert backend.offenders(OffendersQuery()).offenders
        assert not backend.engine.query("SELECT bucket FROM episodes", {}).num_rows
        (small_disk / "filler").unlink()
        store(backend, host_samples=[{"cluster": "other", "host": "n1", "ts": T0}])
        backend.impact(ImpactQuery(cluster="other"))
    with closing(LocalBackend.open(small_disk / "data")) as backend:
        assert backend.status().unanalysed_s == 0
        assert backend.impact(ImpactQuery(cluster="default")) == impact
