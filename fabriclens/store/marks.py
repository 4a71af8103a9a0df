"""Operators' marks. The latest change of each counts. A withdrawal is kept, so that no backup undoes it."""

from collections.abc import Sequence

import pyarrow as pa

from fabriclens.model.answers.verdict import Mark
from fabriclens.model.times import to_micros
from fabriclens.store.engines.base import Engine


def write_marks(engine: Engine, marks: Sequence[Mark]) -> None:
    rows = [
        {
            "cluster": mark.cluster,
            "job": mark.job,
            "id": mark.id,
            "version": to_micros(mark.changed.timestamp()),
            "mark": mark.model_dump_json(),
        }
        for mark in marks
    ]
    if rows:
        engine.insert("marks", pa.Table.from_pylist(rows))


def read_marks(engine: Engine, *, withdrawn_too: bool = False, **equal: str | None) -> list[Mark]:
    """By `cluster`, `job` or `id`; the oldest first."""
    given = {column: value for column, value in equal.items() if value is not None}
    conditions = " AND ".join(f"{column} = {{{column}}}" for column in given) or "1"
    rows = engine.query(f"SELECT mark FROM marks FINAL WHERE {conditions} ORDER BY version, id", given)
    marks = map(Mark.model_validate_json, rows["mark"].to_pylist())
    return [mark for mark in marks if withdrawn_too or not mark.withdrawn]
