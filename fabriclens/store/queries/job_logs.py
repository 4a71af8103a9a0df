"""Read what was taken from a job's own files: its reports, messages, profiles and bandwidth tests."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fabriclens.arrays import Floats
from fabriclens.model.messages import STARTS
from fabriclens.model.times import MICROS
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.series import floats
from fabriclens.store.queries.timings import StepScope, read_fullest

Row = TypeVar("Row")


@dataclass(frozen=True)
class StepReports:
    """Iterations in order of their end. A row speaks for all those since the row before."""

    end: Floats
    duration: Floats
    number: Floats
    data_s: Floats
    work: Floats
    other_work: NDArray[np.object_]

    def __getitem__(self, rows: slice) -> "StepReports":
        return StepReports(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def stride(self) -> float:
        """The usual count of steps from one report to the next."""
        advanced = np.diff(self.number)
        return float(np.median(advanced[advanced > 0])) if (advanced > 0).any() else 1.0


@dataclass(frozen=True)
class JobMessage:
    ts: float
    line: int
    kind: str
    rank: int | None
    host: str
    subject: str
    text: str
    waited_s: float | None

    @property
    def is_a_start(self) -> bool:
        return self.kind in STARTS


@dataclass(frozen=True)
class RankProfile:
    ts: float
    rank: int
    host: str
    processor: str
    duration_s: float
    compute_s: float
    communication_s: float
    exposed_communication_s: float


@dataclass(frozen=True)
class BandwidthRow:
    ts: float
    run: str
    test: str
    hosts: str
    ranks: int | None
    bytes: int
    busbw_gbs: float
    wrong: int | None


def read_step_reports(engine: Engine, scope: StepScope) -> StepReports:
    columns = ("iteration", "data_s", "work", "other_work")
    rows = read_fullest(engine, scope, "iterations", ("rank", "source"), columns)
    duration, number, data_s, work = (floats(rows[name]) for name in ("duration_s", *columns[:3]))
    other_work = np.array(rows["other_work"].to_pylist(), object)
    return StepReports(floats(rows["ts"]) / MICROS, duration, number, data_s, work, other_work)


def read_messages(engine: Engine, scope: StepScope) -> list[JobMessage]:
    return _read(engine, scope, "job_messages", JobMessage, "ts, line")


def read_profiles(engine: Engine, scope: StepScope) -> list[RankProfile]:
    return _read(engine, scope, "rank_profiles", RankProfile, "rank, ts")


def read_bandwidth_tests(engine: Engine, scope: StepScope) -> list[BandwidthRow]:
    return _read(engine, scope, "bandwidth_tests", BandwidthRow, "run, bytes")


def _read(engine: Engine, scope: StepScope, table: str, shape: type[Row], order: str) -> list[Row]:
    described: Any = shape
    columns = ", ".join(field.name for field in fields(described))
    rows = engine.query(
        f"SELECT {columns} FROM {table} FINAL WHERE {scope.where} ORDER BY {order}", scope.parameters
    )
    return [shape(**row | {"ts": row["ts"] / MICROS}) for row in rows.to_pylist()]
