"""Ask every question through Distributed tables on chDB, whose two shards are both itself."""

import sys
from pathlib import Path

import chdb

from fabriclens.model.questions import queries
from fabriclens.service.backend import LocalBackend
from fabriclens.simulator.records import emit
from fabriclens.store.engines.base import ServerRole
from fabriclens.store.engines.embedded import EmbeddedEngine
from fabriclens.store.migrations import migrate
from tests.correlator.scenes import collision, scene
from tests.support import dump

folder = Path(sys.argv[1])
shard = "<shard><replica><host>127.0.0.1</host><port>9000</port></replica></shard>"
(folder / "c.xml").write_text(
    "<clickhouse><tcp_port>9000</tcp_port>"
    f"<remote_servers><lens>{shard * 2}</lens></remote_servers></clickhouse>"
)
connect = chdb.connect
chdb.connect = lambda path: connect(f"{path}?config-file={folder}/c.xml")
engine = EmbeddedEngine(folder, create=True)
engine.role = ServerRole(cluster="lens")
migrate(engine)
backend = LocalBackend(engine)
backend.store_all(emit(collision(scene())))
backend.impact(queries.ImpactQuery())
backend.doctor(queries.ClusterQuery())
backend.topology(queries.TopologyQuery())
backend.jobs(queries.JobsQuery())
backend.flows("1", queries.RunQuery())
dump(backend)
print(engine.query("SELECT engine FROM system.tables WHERE name = 'port_samples'", {})["engine"][0])
print(backend.why("1", queries.WhyQuery()).status)
backend.close()
