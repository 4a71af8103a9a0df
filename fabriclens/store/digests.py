"""Digests: one row for each port, GPU or host and quarter of an hour, with its means and extremes.

They only save time. Where a bucket has none, or was written to since, readers use its samples.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from fabriclens.store.engines.base import Engine, UnwritableError, literal
from fabriclens.store.glitches import without_glitches
from fabriclens.store.measures import MEASURED, SampleTable
from fabriclens.store.retention_state import NANOS
from fabriclens.store.schema import BUCKET, BUCKET_S, BUCKETS_PER_SHELF, SHELF

# Fewer port samples are read as fast as a digest.
MIN_SAMPLES = 10_000
# The present changes all the time. Its digest is renewed this often, and trusted for this long.
RENEWED_EVERY_S, TRUSTED_S = 120, 600
# A sample of the present may be this long on its way.
UNDER_WAY_S = 60


@dataclass(frozen=True)
class Digest:
    bucket: int
    changed: int
    """The version of the bucket's samples."""
    version: int = 0
    """When it was made, in Unix nanoseconds; 0 for never."""
    covers: int = 0

    @property
    def is_whole(self) -> bool:
        return self.covers >= self.changed

    def is_recent(self, seconds: float) -> bool:
        """Made lately, while its bucket was still filling."""
        made = self.version / NANOS
        return 0 <= time.time() - made < seconds and made < (self.bucket + 1) * BUCKET_S + UNDER_WAY_S


def read_digests(engine: Engine, cluster: str, first: int, last: int) -> dict[int, Digest]:
    """The state of each bucket that holds samples."""
    where = "WHERE cluster = {cluster} AND bucket BETWEEN {first} AND {last}"
    rows = engine.query(
        "SELECT bucket, max(changed) AS latest, max(made) AS newest, argMax(covers, made) AS seen FROM ("
        f"SELECT bucket, version AS changed, toInt64(0) AS made, toInt64(0) AS covers FROM changes {where} "
        f"UNION ALL SELECT bucket, toInt64(0) AS changed, version AS made, covers FROM digested {where}"
        ") GROUP BY bucket HAVING latest > 0",
        {"cluster": cluster, "first": first, "last": last},
    )
    return {row["bucket"]: Digest(*row.values()) for row in rows.to_pylist()}


def renew_digests(engine: Engine, cluster: str, first: int, last: int) -> None:
    with suppress(UnwritableError):
        _renew(engine, cluster, first, last)


def _renew(engine: Engine, cluster: str, first: int, last: int) -> None:
    digests = read_digests(engine, cluster, first, last).values()
    due = {it.bucket: it for it in digests if not it.is_whole and not it.is_recent(RENEWED_EVERY_S)}
    for bucket, digest in sorted(due.items()):
        where = f"cluster = {literal(cluster)} AND {BUCKET} = {bucket}"
        enough = engine.query(
            f"SELECT ts FROM port_samples WHERE cluster = {{cluster}} AND {BUCKET} = {bucket} "
            f"LIMIT {MIN_SAMPLES - 1}, 1",
            {"cluster": cluster},
        )
        if not enough.num_rows:
            continue
        version = max(time.time_ns(), digest.version + 1)
        for measured in MEASURED:
            key = ", ".join(("cluster", *measured.key, "source"))
            numbers = {"bucket": f"toInt64({bucket})", "version": f"toInt64({version})"} | _numbers(measured)
            sound = without_glitches(engine, measured.table, bucket * BUCKET_S, bucket * BUCKET_S)
            engine.execute(
                f"INSERT INTO {measured.digests} ({key}, {', '.join(numbers)}) "
                f"SELECT {key}, {', '.join(f'{sql} AS new_{name}' for name, sql in numbers.items())} "
                f"FROM {measured.table} FINAL WHERE {where} AND {sound} GROUP BY {key}"
            )
        # Last, so that a digest that was cut short never passes for whole.
        done = {"cluster": cluster, "bucket": bucket, "version": version, "covers": digest.changed}
        engine.insert("digested", pa.Table.from_pylist([done]))


def _numbers(measured: SampleTable) -> dict[str, str]:
    return {
        "began_at": f"min({measured.began})",
        "ended_at": "max(ts)",
        "readings": "toInt64(count())",
        "heard": f"toFloat64({measured.heard})",
    } | {name: f"toFloat32({sql})" for name, sql in measured.digested.items()}


def of_digests(digests: Iterable[Digest]) -> tuple[str, pa.Table]:
    """SQL for their rows, to be read with FINAL, and the table that it knows as {digests}.

    It names no version: a renewal may have replaced the rows since the digests were chosen.
    """
    buckets = [digest.bucket for digest in digests]
    first, last = min(buckets), max(buckets)
    return (
        f"cluster = {{cluster}} AND {SHELF} BETWEEN {first // BUCKETS_PER_SHELF} AND "
        f"{last // BUCKETS_PER_SHELF} "
        f"AND bucket BETWEEN {first} AND {last} AND bucket GLOBAL IN (SELECT bucket FROM {{digests}})",
        pa.table({"bucket": buckets}),
    )


def mean_of_means(name: str) -> str:
    return f"sum(avg_{name} * heard) / sumIf(heard, isNotNull(avg_{name}))"
