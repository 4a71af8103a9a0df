"""Every job's iterations in a few figures, from one query."""

from dataclasses import dataclass

from fabriclens.model.times import MICROS
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.series import within


@dataclass(frozen=True)
class JobPace:
    mean_s: float
    quick_s: float
    """A quarter of its iterations took no longer."""
    first: float
    last: float
    count: int


def read_job_paces(engine: Engine, cluster: str, start: float, end: float) -> dict[str, JobPace]:
    rows = engine.query(
        "SELECT job, avg(duration_s) AS mean, quantileExact(0.25)(duration_s) AS quick, "
        "min(ts) AS earliest, max(ts) AS latest, count() AS total FROM iterations "
        f"WHERE {within(start, end)} AND duration_s > 0 GROUP BY job",
        {"cluster": cluster},
    )
    return {
        row["job"]: JobPace(
            row["mean"], row["quick"], row["earliest"] / MICROS, row["latest"] / MICROS, row["total"]
        )
        for row in rows.to_pylist()
    }
