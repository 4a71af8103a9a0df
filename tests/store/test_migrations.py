import pytest

from fabriclens.model.errors import BadInputError
from fabriclens.store.migrations import MIGRATIONS, migrate
from fabriclens.store.schema import TABLES
from tests.support import T0, dump, store

BUCKET = "intDiv(ts, 900000000)"
# A change here orphans stored data unless a migration comes with it.
KEYS_OF_VERSION_1 = {
    "devices": "cluster, device, source",
    "links": "cluster, device, port, peer_device, peer_port, start, source",
    "ports": "cluster, device, port, start, source",
    "routes": "cluster, device, destination, out_port, start, source",
    "addresses": "cluster, device, port, ip, start, source",
    "jobs": "cluster, job, start, source",
    "steps": "cluster, job, step, start, source",
    "placements": "cluster, job, step, host, start, rank, gpu, nic, source",
    "connections": "cluster, job, step, src_rank, dst_rank, start, source",
    "settings": "cluster, job, step, name, start, source",
    "port_samples": f"cluster, {BUCKET}, device, port, ts, source",
    "flow_samples": f"cluster, {BUCKET}, device, ts, src_ip, dst_ip, in_port, out_port, src_port, "
    "dst_qp, bytes, source",
    "gpu_samples": f"cluster, {BUCKET}, host, gpu, ts, source",
    "host_samples": f"cluster, {BUCKET}, host, job, ts, source",
    "iterations": f"cluster, {BUCKET}, job, step, rank, ts, iteration, source",
    "collectives": f"cluster, {BUCKET}, job, step, communicator, op, sequence, rank, ts, source",
    "events": f"cluster, {BUCKET}, device, ts, kind, component, code, text, source",
    "changes": "cluster, bucket",
    "episodes": "cluster, bucket",
}


def test_keys_change_only_with_a_migration():
    keys = {table.name: ", ".join(table.order) for table in TABLES}
    assert len(MIGRATIONS) == 1
    assert keys.items() >= KEYS_OF_VERSION_1.items()


@pytest.mark.both_engines
def test_a_step_runs_once_and_an_interrupted_one_again(backend):
    attempts = []

    def step(engine):
        attempts.append(engine)
        if len(attempts) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        migrate(backend.engine, [*MIGRATIONS, step])
    for _ in range(2):
        migrate(backend.engine, [*MIGRATIONS, step])
    assert len(attempts) == 1 + len(backend.engine.members())


@pytest.mark.both_engines
def test_a_newer_database_is_refused(backend):
    migrate(backend.engine, [*MIGRATIONS, lambda engine: None])
    with pytest.raises(BadInputError, match="schema version 2 and this fabriclens knows 1"):
        migrate(backend.engine)


@pytest.mark.both_engines
def test_new_kinds_and_columns_are_added_and_rows_are_kept(backend):
    store(backend, jobs=[{"job": "1", "start": T0, "name": "kept"}])
    before = dump(backend)
    for member in backend.engine.members():
        for name in {"jobs", member.role.stored("jobs")}:
            member.execute(f"ALTER TABLE {name} DROP COLUMN uid")
        member.execute("DROP TABLE settings SYNC")
    migrate(backend.engine)
    assert dump(backend) == before
