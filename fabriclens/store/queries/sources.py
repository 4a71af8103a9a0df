"""Read who reported what, and when they last did."""

from typing import Any

from fabriclens.model.times import MICROS
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.series import within

# A source keeps to its spelling of a host, so a short look will do.
SPELLING_LOOK_S = 600


def read_last_heard(
    engine: Engine, cluster: str, kind: str, column: str, start: float, end: float
) -> dict[str, float]:
    rows = engine.query(
        f"SELECT {column} AS name, max(ts) AS last FROM {kind} WHERE {within(start, end)} GROUP BY name",
        {"cluster": cluster},
    )
    return {row["name"]: row["last"] / MICROS for row in rows.to_pylist()}


def read_sampled_hosts(engine: Engine, cluster: str, kind: str, start: float, end: float) -> list[str]:
    middle = (start + end) / 2
    window = within(max(start, middle - SPELLING_LOOK_S / 2), min(end, middle + SPELLING_LOOK_S / 2))
    rows = engine.query(f"SELECT DISTINCT host FROM {kind} WHERE {window}", {"cluster": cluster})
    return list(rows["host"].to_pylist())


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
