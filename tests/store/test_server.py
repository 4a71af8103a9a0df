"""Real ClickHouse servers, and several `serve` processes on them."""

import re
import subprocess
import sys
import time
from contextlib import closing, suppress

import httpx
import pytest

from fabriclens.client import Client
from fabriclens.model.answers.alerts import AlertsQuery, SilenceRequest
from fabriclens.model.errors import BadInputError, UnavailableError
from fabriclens.model.questions.queries import ExportQuery, ImpactQuery, WhyQuery
from fabriclens.recordings.writing import write_recording
from fabriclens.service.backend import LocalBackend
from fabriclens.service.files.upload import upload
from fabriclens.simulator.records import emit
from fabriclens.store.engines import server
from fabriclens.store.engines.deadlines import time_limit
from fabriclens.store.engines.server import OLDEST_VERSION
from fabriclens.store.engines.url import Address
from tests.certificates import self_signed
from tests.clickhouse import clickhouse_cluster, listens
from tests.correlator.scenes import collision, scene
from tests.store.ageing import keep_house_until
from tests.support import ROOT, T0, answered, dump, eventually, free_port, serving, store

SAMPLES = [{"ts": T0, "interval_s": 10, "device": f"leaf{i}", "port": "p"} for i in range(40)]


@pytest.mark.parametrize(
    "url", ["http://u:hunter2@db", "clickhouse://u:hunter2@db:x", "clickhouse://u:hunter2@db/a`b", "hunter2"]
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(BadInputError, match="ClickHouse URL") as refusal:
        Address.parse(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_a_wrong_password_cluster_or_layout_is_named(shards, tmp_path):
    url = shards.url()
    LocalBackend.open(tmp_path, clickhouse=url).close()
    for wrong, message in (
        (url.replace("p%40ss", "x"), "refuses the user or password"),
        (url + "x", "has no cluster 'lensx'; it has lens"),
        (url.partition("?")[0], "is a Distributed, and this ClickHouse URL needs a ReplacingMergeTree"),
    ):
        with pytest.raises(BadInputError, match=message):
            LocalBackend.open(tmp_path, clickhouse=wrong)


@pytest.mark.slow
def test_one_server_over_tls(tmp_path):
    certificate, key, port = *self_signed(tmp_path), free_port()
    tls = f"""<tcp_port_secure>{port}</tcp_port_secure>
        <openSSL><server><verificationMode>none</verificationMode>
        <certificateFile>{certificate}</certificateFile>
        <privateKeyFile>{key}</privateKeyFile></server></openSSL>"""
    with clickhouse_cluster(tmp_path, shards=1, more=tls) as cluster:
        eventually(lambda: listens(port))
        url = re.sub(r"^clickhouse(.*):\d+/", rf"clickhouses\1:{port}/", cluster.url(cluster=None))
        with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            LocalBackend.open(tmp_path, clickhouse=url)
        with closing(LocalBackend.open(tmp_path, clickhouse=f"{url}?ca_certs={certificate}")) as backend:
            store(backend, port_samples=SAMPLES)
            assert len(dump(backend)["port_samples"].splitlines()) == 41


@pytest.mark.slow
def test_a_server_too_old_for_durable_writes_is_refused(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "OLDEST_VERSION", OLDEST_VERSION)
    with pytest.raises(BadInputError, match=r"version 18\.16, too old to make writes durable"):
        LocalBackend.open(tmp_path, clickhouse=shards.url())


@pytest.mark.slow
def test_a_write_is_on_two_replicas_when_it_is_acknowledged_and_one_can_answer_alone(tmp_path):
    def held(member):
        return member.query("SELECT source FROM port_samples_local FINAL", {})["source"].to_pylist()

    def resent():
        with suppress(UnavailableError):
            return backend.ingest({"port_samples": SAMPLES[10:]})

    with (
        clickhouse_cluster(tmp_path, shards=1, replicas=2) as cluster,
        closing(LocalBackend.open(tmp_path, clickhouse=cluster.url(entry=1) + "&insert_quorum=0")) as backend,
    ):
        first, second = backend.engine.members()
        store(backend, port_samples=SAMPLES[:20])
        with cluster.servers[0].down():
            assert len(held(second)) == 20
            with pytest.raises(UnavailableError, match="has not reached two replicas"):
                store(backend, port_samples=SAMPLES[10:])
            assert len(dump(backend)["port_samples"].splitlines()) >= 21
            assert backend.impact(ImpactQuery()).window
        eventually(resent)
        assert len(held(first)) == len(held(second)) == 40
        backend.impact(ImpactQuery())
        keep_house_until(backend.engine, time.time() + 15 * 86_400)
        eventually(lambda: held(first) == held(second) == ["~1m"] * 40)


@pytest.mark.slow
def test_two_servers_share_the_work_and_a_shard_down_gives_no_answer_at_all(shards, tmp_path):
    url, config = shards.url(), tmp_path / "c.toml"
    with serving("--clickhouse", url, "--data", tmp_path / "a") as detector:
        config.write_text(f'[serve]\nclickhouse = "{url}"\ndetect = false\ndetector_url = "{detector}"')
        with serving("--config", config, "--data", tmp_path / "b") as other, closing(Client(other)) as client:
            upload(client, emit(collision(scene())))
            eventually(lambda: not client.status().unanalysed_s)
            impact = client.impact(ImpactQuery(job="1"))
            assert ({episode.cause for episode in impact.episodes}, impact.blind_spots) == (
                {"congestion"},
                [],
            )
            silence = client.silence(SilenceRequest(cause="link_down"))
            with closing(Client(detector)) as direct:
                assert direct.alerts(AlertsQuery()).silences == [silence]
            verdict = client.why("1", WhyQuery())
            with shards.servers[1].down():
                for ask in (
                    lambda: client.why("1", WhyQuery()),
                    lambda: client.impact(ImpactQuery()),
                    lambda: dump(client),
                    lambda: client.send({"port_samples": SAMPLES}),
                ):
                    with pytest.raises(UnavailableError, match="a shard is down"):
                        ask()
                probes = {
                    p: httpx.get(f"{other}/{p}", trust_env=False) for p in ("healthz", "readyz", "metrics")
                }
                assert [reply.status_code for reply in probes.values()] == [200, 503, 200]
                assert "fabriclens_database_up 0.0" in probes["metrics"].text
            assert client.why("1", WhyQuery()) == verdict


@pytest.mark.slow
def test_a_shard_that_hangs_is_given_up_on(shards, sharded):
    store(sharded, port_samples=SAMPLES)
    with shards.servers[1].hung(), time_limit(1), pytest.raises(UnavailableError, match=r"a shard|query_s"):
        sharded.status()
    assert sharded.status().clusters == ["default"]


@pytest.mark.slow
def test_export_and_import_move_a_site_with_its_rollups(backend, shards, tmp_path):
    store(backend, port_samples=SAMPLES, jobs=[{"job": "1", "start": T0, "name": "a'b\\\t%s{x}"}])
    backend.impact(ImpactQuery())
    keep_house_until(backend.engine, time.time() + 15 * 86_400)
    write_recording(tmp_path / "out", lambda kind: backend.export(kind, ExportQuery()))
    with (
        serving("--clickhouse", shards.url(), "--data", tmp_path / "a") as url,
        closing(Client(url)) as client,
    ):
        answered("import", tmp_path / "out", "--server", url)
        assert dump(client) == dump(backend)


@pytest.mark.slow
def test_a_current_clickhouse_accepts_the_clusters_tables_and_queries(tmp_path):
    """In a process of its own, as chDB reads a config once. Rows are doubled, so answers are not compared."""
    command = [sys.executable, "-m", "tests.store.current_cluster", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.split()[-2:] == ["Distributed", "slow"]
