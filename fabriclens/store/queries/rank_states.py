"""Read where a step's ranks last stood."""

from dataclasses import dataclass, fields

from fabriclens.model.times import MICROS
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.timings import StepScope

# The ranks of one hang time out and dump within this long of each other.
SAME_HANG_S = 1800


@dataclass(frozen=True)
class RankState:
    source: str
    ts: float
    rank: int
    state: str
    communicator: str = ""
    op: str = ""
    sequence: int | None = None
    launched: int | None = None
    completed: int | None = None
    waited_s: float | None = None
    members: str = ""
    """The ranks that must take part, as ranges; empty if unknown."""
    text: str = ""


def read_rank_states(engine: Engine, scope: StepScope) -> list[RankState]:
    """Each source's last report of each rank."""
    latest = f"SELECT source, rank, max(ts) FROM rank_states WHERE {scope.where} GROUP BY source, rank"
    rows = engine.query(
        f"SELECT {', '.join(field.name for field in fields(RankState))} "
        f"FROM rank_states FINAL WHERE {scope.where} AND (source, rank, ts) GLOBAL IN ({latest}) "
        "ORDER BY source, rank, communicator",
        scope.parameters,
    )
    states = [RankState(**row | {"ts": row["ts"] / MICROS}) for row in rows.to_pylist()]
    last = max((state.ts for state in states), default=0)
    return [state for state in states if state.ts >= last - SAME_HANG_S]
