"""Read what a job says of its own progress: iterations and collectives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from fabriclens.arrays import Floats
from fabriclens.model.times import MICROS
from fabriclens.store.engines.base import Engine, Parameters
from fabriclens.store.queries.series import Bins, Readings, floats, within

# The rank at this quantile stands for the early ones, however late up to three in four are.
EARLY_QUANTILE = 0.25


@dataclass(frozen=True)
class StepScope:
    cluster: str
    job: str
    step: str
    start: float
    end: float

    @property
    def where(self) -> str:
        return f"{within(self.start, self.end)} AND job = {{job}} AND step = {{step}}"

    @property
    def parameters(self) -> Parameters:
        return {"cluster": self.cluster, "job": self.job, "step": self.step}


@dataclass(frozen=True)
class StepTimes:
    """Numbered units of work in order of their end; the number is -1 where none was given."""

    end: Floats
    duration: Floats
    number: Floats


def read_timed_steps(engine: Engine, cluster: str, job: str, start: float, end: float) -> set[str]:
    sql = f"SELECT DISTINCT step FROM iterations WHERE {within(start, end)} AND job = {{job}}"
    return set(engine.query(sql, {"cluster": cluster, "job": job})["step"].to_pylist())


def read_iterations(engine: Engine, scope: StepScope) -> StepTimes:
    """The fullest single account of the step's iterations."""
    return _step_times(engine, scope, "iterations", ("rank", "source"), "iteration")


def read_collectives(engine: Engine, scope: StepScope) -> StepTimes:
    """One rank's view of the step's most frequent collective."""
    return _step_times(engine, scope, "collectives", ("communicator", "op", "rank", "source"), "sequence")


def _step_times(
    engine: Engine, scope: StepScope, table: str, account: tuple[str, ...], number: str
) -> StepTimes:
    rows = read_fullest(engine, scope, table, account, [number])
    return StepTimes(floats(rows["ts"]) / MICROS, floats(rows["duration_s"]), floats(rows[number]))


def read_fullest(
    engine: Engine, scope: StepScope, table: str, account: tuple[str, ...], columns: Sequence[str]
) -> pa.Table:
    """The rows of the writer that has most, in order of their time and then of the first column."""
    key, names = ", ".join(account), ["ts", "duration_s", *columns]
    fullest = engine.query(
        f"SELECT {key} FROM {table} FINAL WHERE {scope.where} GROUP BY {key} ORDER BY count() DESC, "
        f"{key} LIMIT 1",
        scope.parameters,
    ).to_pylist()
    if not fullest:
        return pa.table({name: pa.array([], pa.float64()) for name in names})
    return engine.query(
        f"SELECT {', '.join(names)} FROM {table} FINAL WHERE {scope.where} AND duration_s > 0 "
        f"AND {' AND '.join(f'{name} = {{{name}}}' for name in account)} ORDER BY ts, {columns[0]}",
        {**scope.parameters, **fullest[0]},
    )


def read_lateness(
    engine: Engine, scope: StepScope, bins: Bins, signal: Literal["compute", "waits"]
) -> Readings:
    """Per rank (the series): `late`, its seconds behind the early ranks of the same iteration or
    collective, and `worst`, those of whichever rank was latest. The late rank waits least."""
    if signal == "compute":
        table, value = "iterations", "assumeNotNull(compute_s)"
        where = "rank >= 0 AND isNotNull(compute_s)"
        together = f"if(iteration < 0, -2 - {bins.slot_of('ts')}, iteration)"
    else:
        table, value, where, together = "collectives", "-duration_s", "1", "communicator, op, sequence"
    rows = engine.query(
        f"""SELECT series, min(at) AS first, max(at) AS last, count() AS samples,
            avg(own - early) AS late, avg(latest - early) AS worst, avg(abs(own)) AS seconds
        FROM (
            SELECT series, own, early, latest, at, {bins.slot_of("at")} AS slot FROM (
                SELECT max(ts) AS at, groupArray(rank) AS ranks, groupArray({value}) AS by_rank,
                    quantileExact({EARLY_QUANTILE})({value}) AS early, max({value}) AS latest
                FROM {table} FINAL WHERE {scope.where} AND {where}
                GROUP BY {together} HAVING uniqExact(rank) > 1
            ) ARRAY JOIN ranks AS series, by_rank AS own
        ) AS ranked GLOBAL ALL INNER JOIN {{slots}} AS slots USING slot
        GROUP BY series, bin ORDER BY series, last""",
        {**scope.parameters, "slots": bins.slots()},
    )
    values = {name: floats(rows[name]) for name in ("late", "worst", "seconds")}
    return Readings.of_rows(rows, np.zeros(rows.num_rows, np.int64), values)


def read_last_numbers(engine: Engine, scope: StepScope) -> dict[str, dict[int, int]]:
    """How far each rank got: the last iteration, and the last of each collective, by rank."""
    reached: dict[str, dict[int, int]] = {}
    for table, what, number in (
        ("iterations", "'iteration'", "iteration"),
        ("collectives", "concat(op, ' on ', communicator)", "sequence"),
    ):
        rows = engine.query(
            f"SELECT {what} AS what, rank, max({number}) AS last FROM {table} "
            f"WHERE {scope.where} AND rank >= 0 AND {number} >= 0 GROUP BY what, rank ORDER BY what, rank",
            scope.parameters,
        )
        for row in rows.to_pylist():
            reached.setdefault(row["what"], {})[row["rank"]] = row["last"]
    return reached
