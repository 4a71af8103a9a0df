"""What a quarter of an hour of samples becomes once it is old.

A rollup is a sample of the same kind, under its source's name and ROLLED_UP. So it is read, exported
and imported as any other, and a verdict takes one source or the other, never the sum.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fabriclens.model.records import ROLLED_UP, Kind
from fabriclens.model.times import MICROS
from fabriclens.store.engines.base import Engine
from fabriclens.store.glitches import without_glitches
from fabriclens.store.measures import of_one_sample
from fabriclens.store.schema import BUCKET, BUCKET_S

_MINUTE = f"intDiv(ts, {60 * MICROS})"
_RENAMED = f"concat(source, '{ROLLED_UP}')"
_IS_ROLLED = f"source LIKE '%{ROLLED_UP}'"
_AGGREGATES = {
    "sum": "sum({0})",
    "scaled sum": "toInt64(round(sum({0}) * (sum(interval_s) / "
    "greatest(sumIf(interval_s, isNotNull({0})), 1e-9))))",
    "mean": "avg({0})",
    "max": "max({0})",
    "min": "min({0})",
    "bitwise or": "toInt64(groupBitOr(toUInt64({0})))",
}


@dataclass(frozen=True)
class Rollup:
    """One row per series and minute, with each column's own aggregation."""

    series: tuple[str, ...]
    kept: str | None = None
    """If given, nothing is merged: the rows that fit this SQL are kept, and each series' last."""


ROLLUPS: Mapping[str, Rollup] = {
    "port_samples": Rollup(("device", "port")),
    "gpu_samples": Rollup(("host", "gpu")),
    "host_samples": Rollup(("host", "job")),
    "qp_samples": Rollup(("host", "nic", "counter", "pid", "qp")),
    "flow_samples": Rollup(("device", "in_port", "out_port", "src_ip", "dst_ip", "src_port", "dst_qp")),
    # The same collectives of every rank, so that ranks can still be compared.
    "collectives": Rollup(("job", "step", "communicator", "op", "rank"), "intHash64(sequence) % 8 = 0"),
    "source_states": Rollup(("device", "collector"), "0"),
}


def rollup_statements(engine: Engine, kind: Kind, stored: str, into: str, bucket: int) -> list[str]:
    """Safe on rows that were rolled up before, and on raw ones that were sent again since."""
    rule = ROLLUPS[kind.name]
    sound = without_glitches(engine, kind.name, bucket * BUCKET_S, bucket * BUCKET_S)
    rows = f"FROM {stored} FINAL WHERE {BUCKET} = {bucket} AND {sound}"
    columns = ", ".join(f"`{name}`" for name in kind.columns)
    insert, series = f"INSERT INTO {into} ({columns}) SELECT", ", ".join(("cluster", *rule.series))
    if rule.kept is not None:
        last = (
            f"({series}, source, ts) IN (SELECT {series}, source, max(ts) {rows} GROUP BY {series}, source)"
        )
        return [f"{insert} {columns} {rows} AND ({rule.kept} OR {last})"]
    merged = ", ".join(f"{_merged(kind, rule, name)} AS new_{name}" for name in kind.columns)
    known = ", ".join(_comparable(kind, name) for name in ("cluster", *rule.series))
    done = f"SELECT {known}, toString(source), {_MINUTE} {rows} AND {_IS_ROLLED}"
    return [
        f"{insert} {columns} {rows} AND {_IS_ROLLED}",
        f"{insert} {merged} {rows} AND NOT {_IS_ROLLED} AND ({known}, {_RENAMED}, {_MINUTE}) NOT IN ({done}) "
        f"GROUP BY {series}, source, {_MINUTE}",
    ]


def _comparable(kind: Kind, name: str) -> str:
    return name if name in kind.key else f"ifNull({name}, -1)"


def _merged(kind: Kind, rule: Rollup, name: str) -> str:
    if name == "source":
        return _RENAMED
    if name in ("cluster", *rule.series):
        return name
    column = kind.columns[name]
    if not column.extreme_of:
        return _AGGREGATES[column.aggregation].format(name)
    extreme = _AGGREGATES[column.aggregation].format(of_one_sample(kind.columns[column.extreme_of]))
    return f"{extreme} / 125e6" if column.unit == "Gb/s" else extreme
