"""What a ClickHouse server is told on each connection."""

from types import SimpleNamespace

import pytest

from fabriclens.store.engines import server


@pytest.mark.parametrize("knows", [True, False], ids=["new server", "old server"])
def test_inserts_are_never_deduplicated(monkeypatch, knows):
    told = {}

    class Driver:
        def __init__(self, *_, settings=(), **__):
            told.update(settings)
            self.connection = SimpleNamespace(server_info=SimpleNamespace(version_major=26), connected=False)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def execute(self, sql, *_, **__):
            return [("deduplicate_insert",)] * knows if "system.settings" in sql else []

    monkeypatch.setattr(server, "Client", Driver)
    server.ServerEngine("clickhouse://localhost/db?insert_deduplicate=1").execute("SELECT 1")
    assert (told["insert_deduplicate"], told.get("deduplicate_insert")) == (0, "disable" if knows else None)
