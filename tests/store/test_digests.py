import time

import pytest

from fabriclens.correlator.telemetry.summaries import Summaries
from fabriclens.correlator.timegrid import TimeGrid
from fabriclens.model.questions.queries import ImpactQuery
from fabriclens.store import digests
from fabriclens.store.change_log import bucket_of
from fabriclens.store.measures import GPUS, PORTS
from fabriclens.store.queries.series import read_ports
from fabriclens.store.queries.summaries import read_summary
from tests.store.ageing import keep_house_until
from tests.support import T0, store

PORT = {"interval_s": 10, "device": "leaf1", "port": "swp1", "tx_bytes": 1000, "gbps": 400}
SWP1, BUCKET = [("leaf1", "swp1")], bucket_of(T0)


@pytest.fixture(autouse=True)
def any_bucket_gets_a_digest(monkeypatch):
    monkeypatch.setattr(digests, "MIN_SAMPLES", 1)


def renewed(backend):
    digests.renew_digests(backend.engine, "default", 0, 2**40)
    return digests.read_digests(backend.engine, "default", 0, 2**40)


def overview(backend, measured=PORTS, names=SWP1, at=T0):
    return Summaries(backend.engine, "default", (at, at)).read(measured, names, frozenset({bucket_of(at)}))


@pytest.mark.both_engines
def test_a_digest_keeps_means_and_extremes_and_late_samples_are_never_hidden(backend):
    samples = [PORT | {"ts": T0 + 10 * n + 5} for n in range(270)]
    gpu = {"host": "n1", "gpu": "0", "utilization": 1, "sm_clock_mhz": 1500}
    idle = {"ts": T0 + 10, "utilization": 0, "sm_clock_mhz": 300}
    store(backend, port_samples=samples, gpu_samples=[gpu | {"ts": T0}, gpu | idle])
    assert renewed(backend)[BUCKET].is_whole
    assert overview(backend, GPUS, [("n1", "0")]).low("sm_clock_mhz") == [1500]
    store(backend, port_samples=[samples[3] | {"tx_bytes": 91_000, "gbps": 100}])
    assert not digests.read_digests(backend.engine, "default", BUCKET, BUCKET)[BUCKET].is_whole
    assert overview(backend).high("tx_bytes") == [9100]
    state, seen = renewed(backend), overview(backend)
    assert [seen.mean("tx_bytes"), seen.high("tx_bytes"), seen.low("gbps"), seen.heard] == [
        200,
        9100,
        100,
        900,
    ]
    grid = TimeGrid.even(T0, T0 + 2700, 100, 27).on_digests([state[BUCKET + 1]])
    laid = grid.lay(read_ports(backend.engine, "default", SWP1, grid, ["tx_bytes"]), 1)["tx_bytes"][0]
    assert grid.widths.tolist() == [100] * 9 + [900] + [100] * 9
    assert laid[2:].tolist() == pytest.approx([100] * 17)


def test_the_present_is_read_from_its_last_digest_and_the_samples_since(backend, monkeypatch):
    now = T0 + 400
    monkeypatch.setattr(time, "time", lambda: now)
    monkeypatch.setattr(time, "time_ns", lambda: now * 10**9)
    store(backend, port_samples=[PORT | {"ts": T0 + 5, "rx_errors": 70}])
    made = renewed(backend)[BUCKET].version
    now += 30
    store(backend, port_samples=[PORT | {"ts": now, "gbps": 0}])
    assert renewed(backend)[BUCKET].version == made
    assert (overview(backend).high("rx_errors"), overview(backend).low("gbps")) == ([7], [0])
    now += digests.RENEWED_EVERY_S
    assert renewed(backend)[BUCKET].is_whole


@pytest.mark.both_engines
def test_digests_are_made_by_detection_and_go_with_their_day(backend):
    def held():
        return [
            backend.engine.query(f"SELECT bucket FROM {table}", {}).num_rows
            for table in ("port_digests", "digested")
        ]

    store(backend, port_samples=[PORT | {"ts": T0 + 5}])
    backend.impact(ImpactQuery())
    assert held() == [1, 1]
    keep_house_until(backend.engine, time.time() + 400 * 86_400)
    assert held() == [0, 0]


@pytest.mark.both_engines
@pytest.mark.parametrize("merged", [False, True])
def test_a_digest_that_is_renewed_under_a_reader_is_read_once(backend, merged):
    store(backend, port_samples=[PORT | {"ts": T0 + 10}])
    chosen = [renewed(backend)[BUCKET]]
    store(backend, port_samples=[PORT | {"ts": T0 + 20}])
    renewed(backend)
    for member in backend.engine.members() if merged else ():
        member.execute(f"OPTIMIZE TABLE {member.role.stored('port_digests')} FINAL")
    names, seen = read_summary(backend.engine, "default", PORTS, SWP1, chosen)
    assert (list(names), seen.heard.tolist()) == (SWP1, [20])
    grid = TimeGrid.even(T0, T0 + 2700, 100, 27).on_digests(chosen)
    assert read_ports(backend.engine, "default", SWP1, grid, ["tx_bytes"]).samples.tolist() == [2]
