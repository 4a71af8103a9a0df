"""Read who reported what, and when they last did."""

from threading import Condition
from typing import Any
from weakref import ref

from cachetools import LRUCache, cached

from fabriclens.model.times import MICROS
from fabriclens.store.change_log import read_bucket_versions
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.series import within
from fabriclens.store.schema import BUCKET

LOOKS_KEPT = 16
BUSY_BYTES_PER_S = 1e6  # Less may be only heartbeats and logs.
_IN_BUCKET = f"cluster = {{cluster}} AND {BUCKET} = {{bucket}}"


def read_last_heard(
    engine: Engine, cluster: str, kind: str, column: str, start: float, end: float
) -> dict[str, float]:
    rows = engine.query(
        f"SELECT {column} AS name, max(ts) AS last FROM {kind} WHERE {within(start, end)} GROUP BY name",
        {"cluster": cluster},
    )
    return {row["name"]: row["last"] / MICROS for row in rows.to_pylist()}


def read_sampled_devices(engine: Engine, cluster: str, kind: str, start: float, end: float) -> set[str]:
    """A source keeps to its spelling, so a look at the middle of the time will do."""
    buckets = sorted(read_bucket_versions(engine, cluster, start, end).items())
    sql = f"SELECT DISTINCT {'device' if kind == 'port_samples' else 'host'} FROM {kind} WHERE {_IN_BUCKET}"
    middle = buckets[(len(buckets) - 1) // 2 : len(buckets) // 2 + 1]
    return {name for bucket in middle for (name,) in _look(engine, sql, cluster, *bucket)}


def read_busy_ports(engine: Engine, cluster: str, start: float, end: float) -> set[tuple[str, ...]]:
    """Those that carried traffic at the start, in the middle or at the end of the time."""
    buckets = sorted(read_bucket_versions(engine, cluster, start, end).items())
    sql = (
        f"SELECT DISTINCT device, port FROM port_samples WHERE {_IN_BUCKET} "
        f"AND ifNull(tx_bytes, 0) + ifNull(rx_bytes, 0) > {BUSY_BYTES_PER_S} * interval_s"
    )
    chosen = {buckets[0], buckets[len(buckets) // 2], buckets[-1]} if buckets else ()
    return {port for bucket in chosen for port in _look(engine, sql, cluster, *bucket)}


@cached(LRUCache(LOOKS_KEPT), key=lambda engine, *rest: (ref(engine), *rest), condition=Condition())
def _look(engine: Engine, sql: str, cluster: str, bucket: int, _version: int) -> list[tuple[str, ...]]:
    rows = engine.query(sql, {"cluster": cluster, "bucket": bucket})
    return list(zip(*rows.to_pydict().values(), strict=True))


def read_last_speeds(engine: Engine, cluster: str, start: float, end: float) -> dict[tuple[str, str], float]:
    rows = engine.query(
        f"SELECT device, port, argMax(gbps, ts) AS speed FROM port_samples WHERE {within(start, end)} "
        "AND isNotNull(gbps) GROUP BY device, port ORDER BY max(ts)",
        {"cluster": cluster},
    )
    return {(row["device"], row["port"]): row["speed"] for row in rows.to_pylist()}


def read_source_states(engine: Engine, cluster: str, start: float, end: float) -> list[dict[str, Any]]:
    """The last report of each device's collectors."""
    rows = engine.query(
        "SELECT device, collector, max(ts) AS last, argMax(state, ts) AS last_state, "
        "argMax(text, ts) AS last_text, argMax(ifNull(clock_ahead_s, -clock_behind_s), ts) AS offset_s "
        f"FROM source_states WHERE {within(start, end)} "
        "GROUP BY device, collector ORDER BY collector, device",
        {"cluster": cluster},
    )
    return [row | {"last": row["last"] / MICROS} for row in rows.to_pylist()]
