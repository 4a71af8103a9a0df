"""Durable writes. ClickHouse takes few inserts a second, so concurrent writers share one commit."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

import pyarrow as pa
import pyarrow.compute as pc

from fabriclens.model.grouping import grouped
from fabriclens.model.records import KINDS, Kind
from fabriclens.recordings.batches import Batch
from fabriclens.store.engines.base import Engine
from fabriclens.store.glitches import impossible_polls
from fabriclens.store.retention_state import Arrivals, read_days
from fabriclens.store.schema import BUCKET_US, BUCKETS_PER_DAY, to_stored

Buckets = set[tuple[str, int]]
_FOREVER = 2**62


class Writer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._waiting: list[tuple[Sequence[Batch], Future[None]]] = []
        self._queue_lock = threading.Lock()
        self._commit_lock = threading.Lock()
        self._version: int | None = None
        self._arrivals = Arrivals(engine)

    def write(self, batches: Sequence[Batch]) -> None:
        """Return once every batch is on disk."""
        done: Future[None] = Future()
        with self._queue_lock:
            self._waiting.append((batches, done))
        with self._commit_lock:
            if not done.done():
                self._commit_waiting()
        done.result()

    def _commit_waiting(self) -> None:
        with self._queue_lock:
            group, self._waiting = self._waiting, []
        try:
            self._commit([batch for batches, _ in group for batch in batches])
        except BaseException as error:
            for _, done in group:
                done.set_exception(error)
        else:
            for _, done in group:
                done.set_result(None)

    def _commit(self, batches: Sequence[Batch]) -> None:
        by_kind = grouped((batch.kind.name, to_stored(batch)) for batch in batches if batch.table.num_rows)
        tables = {name: pa.concat_tables(parts) for name, parts in by_kind.items()}
        # A resent fact is no news, so its mark must not be lost to a crash after the fact is stored.
        by_facts: Buckets = set()
        by_samples: Buckets = set()
        for name, rows in tables.items():
            if KINDS[name].is_sample:
                by_samples |= _buckets_of(rows)
            elif KINDS[name].is_span and name != "queue_pairs":
                # Queue pairs come by the million, and no episode depends on them.
                by_facts |= self._buckets_changed_by(KINDS[name], rows)
        self._arrivals.announce("arrived", {bucket // BUCKETS_PER_DAY for _, bucket in by_samples})
        self._arrivals.announce("ended", _days_of_ends(tables))
        self._mark(by_facts)
        # First, so that no reader meets a glitch that is not yet noted.
        if "port_samples" in tables and (polls := impossible_polls(tables["port_samples"])).num_rows:
            self._engine.insert("impossible_polls", polls)
        for name, rows in tables.items():
            self._engine.insert(name, rows)
        self._mark(by_facts | by_samples)

    def _buckets_changed_by(self, kind: Kind, rows: pa.Table) -> Buckets:
        """Collectors repeat open facts. Only a new fact, or a new end, changes what was true."""
        key = list(kind.key)
        columns = ", ".join(f"`{name}`" for name in key)
        known = self._engine.query(
            f"SELECT {columns}, ifNull(`end`, toInt64({_FOREVER})) AS known_end FROM {kind.name} FINAL "
            f"WHERE ({columns}) GLOBAL IN (SELECT {columns} FROM {{keys}})",
            {"keys": rows.select(key)},
        )
        stretches = set()
        for row in rows.select([*key, "end"]).join(known, key).to_pylist():
            if row["known_end"] is None:
                stretches.add((row["cluster"], row["start"], row["end"] or _FOREVER))
            elif row["end"] not in (None, row["known_end"]):
                stretches.add((row["cluster"], *sorted((row["end"], row["known_end"]))))
        if not stretches:
            return set()
        in_buckets = {(cluster, start // BUCKET_US, end // BUCKET_US) for cluster, start, end in stretches}
        held = self._engine.query(
            "SELECT DISTINCT cluster, bucket FROM changes WHERE bucket >= {first}",
            {"first": min(first for _, first, _ in in_buckets)},
        )
        # Episodes that were found in raw samples are better than any found again in rollups.
        days = read_days(self._engine)
        return {
            (row["cluster"], row["bucket"])
            for row in held.to_pylist()
            if not days[row["bucket"] // BUCKETS_PER_DAY].is_rolled_up
            and any(cluster == row["cluster"] and a <= row["bucket"] <= b for cluster, a, b in in_buckets)
        }

    def _mark(self, buckets: Buckets) -> None:
        if not buckets:
            return
        if self._version is None or self._engine.shared:
            latest = self._engine.query("SELECT max(version) AS v FROM changes", {})["v"].to_pylist()
            self._version = max(latest, default=0)
        # Versions must rise even if the clock is set back, or is behind that of another writer.
        self._version = max(time.time_ns(), self._version + 1)
        marks = [{"cluster": name, "bucket": bucket, "version": self._version} for name, bucket in buckets]
        self._engine.insert("changes", pa.Table.from_pylist(marks))


def _buckets_of(rows: pa.Table) -> Buckets:
    pairs = pa.table({"cluster": rows["cluster"], "bucket": pc.divide(rows["ts"], BUCKET_US)})
    distinct = pairs.group_by(pairs.column_names).aggregate([])
    return {(row["cluster"], row["bucket"]) for row in distinct.to_pylist()}


def _days_of_ends(tables: Mapping[str, pa.Table]) -> set[int]:
    ends = (rows["end"].drop_null() for name, rows in tables.items() if KINDS[name].is_span)
    return {day for end in ends for day in pc.divide(end, BUCKET_US * BUCKETS_PER_DAY).unique().to_pylist()}
