import os
import shutil
from contextlib import closing

import pytest

from fabriclens.client import Client
from fabriclens.model.errors import UnavailableError
from fabriclens.model.questions.queries import ClusterQuery, ImpactQuery, WhyQuery
from fabriclens.service.backend import LocalBackend
from tests.clickhouse import listens
from tests.support import T0, dump, eventually, free_port, running, store

LOSS = "5,000 rows of port_samples for 2026-05-28 (UTC) went missing with a damaged data file."


@pytest.fixture
def largest_file(tmp_path):
    port = {"interval_s": 1, "device": "h", "port": "p"}
    with closing(LocalBackend.open(tmp_path, create=True)) as backend:
        store(
            backend,
            jobs=[{"job": job, "start": t, "end": t + 5000} for job, t in (("1", T0), ("2", T0 + 10**6))],
            port_samples=[port | {"ts": T0 + i, "tx_bytes": i * i * 7919} for i in range(5000)],
        )
    return max(tmp_path.glob("clickhouse/store/*/*/*/data.bin"), key=os.path.getsize)


@pytest.mark.slow
def test_a_file_that_was_cut_short_is_reported_with_what_was_lost(tmp_path, largest_file, caplog):
    def notices(backend):
        return [
            check.text for check in backend.doctor(ClusterQuery()).checks if check.source == "stored data"
        ]

    os.truncate(largest_file, largest_file.stat().st_size // 2)
    for _ in range(2):
        caplog.clear()
        with closing(LocalBackend.open(tmp_path)) as backend:
            [notice] = notices(backend)
            assert LOSS in notice
            assert LOSS in caplog.text
            assert LOSS in backend.impact(ImpactQuery()).blind_spots
            assert [LOSS in backend.why(job, WhyQuery()).blind_spots for job in "12"] == [True, False]
    with closing(LocalBackend.open(tmp_path)) as backend:
        shutil.rmtree(notice.partition("delete ")[2].partition(" to end")[0])
        assert notices(backend) == []


@pytest.mark.slow
def test_a_servers_answers_name_the_loss(tmp_path, largest_file):
    os.truncate(largest_file, 1)
    with running("serve", "--port", port := free_port(), "--data", tmp_path):
        eventually(lambda: listens(port))
        with closing(Client(f"127.0.0.1:{port}")) as client:
            assert LOSS in client.impact(ImpactQuery()).blind_spots


def test_a_file_whose_content_has_changed_gives_no_answer_and_is_named(tmp_path, largest_file):
    largest_file.write_bytes(bytes(byte ^ 1 for byte in largest_file.read_bytes()))
    with (
        closing(LocalBackend.open(tmp_path)) as backend,
        pytest.raises(UnavailableError, match=r"damaged.*port_samples"),
    ):
        dump(backend)
