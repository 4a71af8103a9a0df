"""Means and extremes of many ports or GPUs over whole buckets: enough to tell which need a closer look."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fabriclens.arrays import Floats, Ints
from fabriclens.model.times import to_micros
from fabriclens.store.digests import TRUSTED_S, UNDER_WAY_S, Digest, mean_of_means, of_digests
from fabriclens.store.engines.base import Engine
from fabriclens.store.glitches import without_glitches
from fabriclens.store.measures import SampleTable
from fabriclens.store.queries.series import floats, name_table
from fabriclens.store.retention_state import NANOS
from fabriclens.store.schema import BUCKET, BUCKET_S

Name = tuple[str, str]


@dataclass(frozen=True)
class Summary:
    """One row for each series. NaN means not measured."""

    heard: Floats
    columns: Mapping[str, Floats]

    def mean(self, measure: str) -> Floats:
        return self.columns[f"avg_{measure}"]

    def high(self, measure: str) -> Floats:
        return self.columns[f"max_{measure}"]

    def low(self, measure: str) -> Floats:
        return self.columns[f"min_{measure}"]

    def take(self, rows: Ints | slice) -> "Summary":
        return Summary(self.heard[rows], {name: values[rows] for name, values in self.columns.items()})

    def joined(self, series: Ints, count: int) -> "Summary":
        """Put the rows of each series together."""
        heard, columns = np.bincount(series, self.heard, count).astype(np.float64), {}
        repeats = np.bincount(series).max(initial=0) > 1
        for name, values in self.columns.items():
            columns[name] = together = np.full(count, np.nan)
            if not repeats:
                together[series] = values
            elif name.startswith("avg_"):
                weights = np.bincount(series, self.heard * np.isfinite(values), count)
                sums = np.bincount(series, self.heard * np.nan_to_num(values), count)
                np.divide(sums, weights, out=together, where=weights > 0)
            else:
                (np.fmax if name.startswith("max_") else np.fmin).at(together, series, values)
        return Summary(heard, columns)


def read_summary(
    engine: Engine,
    cluster: str,
    measured: SampleTable,
    names: Sequence[Name] | None,
    digests: Iterable[Digest],
) -> tuple[list[Name], Summary]:
    """Of these series, or of all, in these buckets. A series may have two rows, or none."""
    key, digests = ", ".join(measured.key), list(digests)
    picked = "1" if names is None else f"({key}) GLOBAL IN (SELECT {key} FROM {{names}})"
    given = {"cluster": cluster} | ({} if names is None else {"names": name_table(measured.key, names)})

    def read(numbers: Mapping[str, str], source: str, where: str, **more: pa.Table) -> pa.Table:
        columns = ", ".join(f"toFloat64({sql}) AS all_{name}" for name, sql in numbers.items())
        sql = f"SELECT {key}, {columns} FROM {source} WHERE {where} AND {picked} GROUP BY {key}"
        return engine.query(sql, given | more)

    parts = []
    if made := [it for it in digests if it.is_whole or it.is_recent(TRUSTED_S)]:
        where, chosen = of_digests(made)
        merged = {
            name: mean_of_means(name[4:]) if name.startswith("avg_") else f"{name[:3]}({name})"
            for name in measured.digested
        }
        parts.append(
            read({"heard": "sum(heard)"} | merged, f"{measured.digests} FINAL", where, digests=chosen)
        )
    if rest := [it for it in digests if not it.is_whole]:
        since = min(it.version / NANOS - UNDER_WAY_S if it.is_recent(TRUSTED_S) else 0 for it in rest)
        buckets = ", ".join(str(it.bucket) for it in rest)
        where = f"cluster = {{cluster}} AND {BUCKET} IN ({buckets}) AND ts >= {to_micros(since)}"
        starts = [it.bucket * BUCKET_S for it in rest]
        where += f" AND {without_glitches(engine, measured.table, min(starts), max(starts))}"
        # Without FINAL: a sample that is stored twice moves no extreme, and hardly a mean.
        parts.append(read({"heard": measured.heard} | measured.digested, measured.table, where))

    def column(name: str) -> Floats:
        return np.concatenate([np.empty(0), *(floats(part[f"all_{name}"]) for part in parts)])

    found = [
        name for part in parts for name in zip(*(part[k].to_pylist() for k in measured.key), strict=True)
    ]
    return found, Summary(column("heard"), {name: column(name) for name in measured.digested})
