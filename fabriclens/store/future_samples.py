"""Samples dated in the future. One that was stored would pass for the present, so they are only counted."""

import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from fabriclens.model import units
from fabriclens.model.times import MICROS, to_micros
from fabriclens.recordings.batches import Batch
from fabriclens.recordings.values import rows_where
from fabriclens.store.engines.base import Engine
from fabriclens.store.retention_state import NANOS

MAX_AHEAD_S = 900
_BOOTED = time.time() - time.monotonic()


def _now() -> float:
    """A clock that is set back must not make every node's samples seem early."""
    return max(time.time(), _BOOTED + time.monotonic())


def future_rows(batch: Batch) -> list[int]:
    if not batch.kind.is_sample:
        return []
    return rows_where(pc.greater(batch.table["ts"].combine_chunks(), to_micros(_now() + MAX_AHEAD_S)))


@dataclass(frozen=True)
class FutureSender:
    cluster: str
    sender: str
    rejected: int
    ahead_s: float


class FutureSamples:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        # Each process keeps running totals of its own, so that a wrong clock costs one row.
        self._process = uuid.uuid4().hex
        self._totals: Counter[tuple[str, str]] = Counter()
        self._unsaved: dict[tuple[str, str], float] = {}

    def reject(self, batch: Batch) -> dict[int, str]:
        """Counts them, and gives the reason for each by its row."""
        if not (rows := future_rows(batch)):
            return {}
        now, reasons = _now(), {}
        with self._lock:
            for row, sample in zip(rows, batch.table.take(rows).to_pylist(), strict=True):
                sender = sample.get("device") or sample.get("host") or f"job {sample.get('job')}"
                self._totals[sample["cluster"], sender] += 1
                self._unsaved[sample["cluster"], sender] = ahead_s = sample["ts"] / MICROS - now
                reasons[row] = f"ts is {units.duration(round(ahead_s))} in the future"
        return reasons

    def save(self) -> None:
        with self._lock:
            rows = [
                {"cluster": cluster, "sender": sender, "process": self._process, "version": time.time_ns()}
                | {"samples": self._totals[cluster, sender], "ahead_s": ahead_s}
                for (cluster, sender), ahead_s in self._unsaved.items()
            ]
            if rows:
                self._engine.insert("future_samples", pa.Table.from_pylist(rows))
                self._unsaved.clear()


def read_future_senders(engine: Engine, since: float) -> list[FutureSender]:
    rows = engine.query(
        "SELECT cluster, sender, sum(samples) AS rejected, argMax(ahead_s, version) AS last_ahead_s "
        "FROM future_samples FINAL WHERE version >= {since} GROUP BY cluster, sender "
        "ORDER BY cluster, sender",
        {"since": int(since * NANOS)},
    )
    return [FutureSender(*row.values()) for row in rows.to_pylist()]
