"""Tables, derived from the record definitions, and the way rows are kept in them.

Exactly-once comes from keys: each table keeps one row per key and is read with FINAL.
"""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from fabriclens.model.records import KINDS, Column, Kind, Type
from fabriclens.model.times import MICROS
from fabriclens.recordings.batches import Batch

BUCKET_S = 900
BUCKET_US = BUCKET_S * MICROS
BUCKET = f"intDiv(ts, {BUCKET_US})"
# Keys cannot be NULL, so an absent value in a key column is stored as one that no record may hold.
ABSENT_NUMBER = -1
_CLOSED = 1 << 62
_DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, str]
    order: tuple[str, ...]
    partition: str = "tuple()"

    def create(self) -> str:
        columns = ", ".join(f"`{name}` {definition}" for name, definition in self.columns.items())
        return (
            f"CREATE TABLE IF NOT EXISTS {self.name} ({columns}) "
            f"ENGINE = ReplacingMergeTree({'version' if 'version' in self.columns else ''}) "
            f"PARTITION BY {self.partition} ORDER BY ({', '.join(self.order)}) SETTINGS {_DURABLE}"
        )


def _absent(kind: Kind, column: Column) -> str | int | None:
    if column.type in (Type.NAME, Type.TEXT):
        return ""
    return ABSENT_NUMBER if column.name in kind.key else None


def _definition(kind: Kind, column: Column) -> str:
    if column.type is Type.NAME:
        return "LowCardinality(String)" if kind.is_sample else "String"
    if column.type is Type.TEXT:
        return "String CODEC(ZSTD)"
    plain = "Float64" if column.type in (Type.NUMBER, Type.SHARE) else "Int64"
    codec = "Delta, ZSTD" if column.name == "ts" else "ZSTD"
    always = column.required or column.name in kind.key
    return f"{plain if always else f'Nullable({plain})'} CODEC({codec})"


def _record_table(kind: Kind) -> Table:
    columns = {name: _definition(kind, column) for name, column in kind.columns.items()}
    if not kind.is_sample:
        return Table(kind.name, columns | {"version": "Int64"}, kind.key)
    cluster, *rest = kind.key
    return Table(kind.name, columns, (cluster, BUCKET, *rest), partition=f"intDiv(ts, {86_400 * MICROS})")


_PER_BUCKET = {"cluster": "String", "bucket": "Int64", "version": "Int64"}
TABLES = (
    *map(_record_table, KINDS.values()),
    # The latest write to each bucket that holds samples.
    Table("changes", _PER_BUCKET, ("cluster", "bucket")),
    # What was found in each bucket, and the change that it accounts for.
    Table("episodes", _PER_BUCKET | {"found": "String CODEC(ZSTD)"}, ("cluster", "bucket")),
)


def to_stored(batch: Batch) -> pa.Table:
    columns = {}
    for name, column in batch.kind.columns.items():
        absent = _absent(batch.kind, column)
        columns[name] = batch.table[name] if absent is None else pc.fill_null(batch.table[name], absent)
    if not batch.kind.is_sample:
        # Closed beats open; then the latest observed wins.
        version = pc.fill_null(batch.table["observed"], 0)
        if batch.kind.is_span:
            version = pc.add(version, pc.if_else(pc.is_valid(batch.table["end"]), _CLOSED, 0))
        columns["version"] = version
    return pa.table(columns)


def from_stored(kind: Kind, table: pa.Table) -> Batch:
    columns = {}
    for name, column in kind.columns.items():
        values, absent = table[name], _absent(kind, column)
        nothing = pa.scalar(None, values.type)
        columns[name] = values if absent is None else pc.if_else(pc.equal(values, absent), nothing, values)
    return Batch(kind, pa.table(columns))
