"""Read what devices logged: Xids, links that fell, and the like."""

from fabriclens.model.events import Event
from fabriclens.model.times import MICROS
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.series import within


def read_events(engine: Engine, cluster: str, start: float, end: float) -> list[Event]:
    rows = engine.query(
        f"SELECT DISTINCT ts, device, kind, component, code, text FROM events WHERE {within(start, end)} "
        "ORDER BY ts, device, kind, component, code, text",
        {"cluster": cluster},
    )
    return [Event(**row | {"ts": row["ts"] / MICROS}) for row in rows.to_pylist()]
