"""Running totals of any source, and their way to `port_samples`."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fabriclens.model.records import PORT_COUNTERS, Record, Records
from fabriclens.model.units import BYTES_PER_GBIT

# A longer gap is a hole in the data: its mean would pass for the traffic of every minute in it.
MAX_GAP_S = 900
# Polls are not timed exactly, so a full link may read somewhat more than its speed.
MAX_OVER_SPEED = 2
WATCHDOG = "pfc_watchdogs"
WHOLE_HOST = ""
"""As a reading's port: its totals are seconds spent waiting, and give `host_samples`."""
BYTES = ("tx_bytes", "rx_bytes")
_TIMERS = frozenset(name for name, column in PORT_COUNTERS.items() if column.unit == "s")


class Counter(NamedTuple):
    column: str
    part: Hashable = ""
    """A column's parts, such as queues, are added up."""
    scale: float = 1
    fallback: int = 0
    """Of overlapping ways to count a column, only the lowest is used."""


Totals = dict[Counter, int | None]
"""None where a counter is saturated or unavailable."""


@dataclass
class PortReading:
    ts: float
    device: str
    port: str
    totals: Totals = field(default_factory=dict)
    levels: dict[str, float] = field(default_factory=dict)
    epoch: Hashable = None
    """Changes when the device says that it reset its counters."""
    exact_to_s: float = 1e-3
    """Two readings nearer than this count as one."""

    def summary(self) -> dict[str, float]:
        return add_up(self.totals) | self.levels


def add_up(values: Mapping[Counter, float | None]) -> dict[str, float]:
    ways: dict[str, dict[int, list[float | None]]] = defaultdict(lambda: defaultdict(list))
    for counter, value in values.items():
        ways[counter.column][counter.fallback].append(value and value * counter.scale)
    columns = {}
    for column, by_way in ways.items():
        parts = by_way[min(by_way)]
        total = sum(part for part in parts if part)
        # With a part unknown, a sum is still a sign of trouble, but a zero is no sign of health.
        if total or None not in parts:
            columns[column] = total
    return columns


@dataclass
class _History:
    ts: float
    epoch: Hashable
    totals: dict[Counter, tuple[int, float]] = field(default_factory=dict)
    before_zero: dict[Counter, int] = field(default_factory=dict)
    up: bool | None = None

    def amount(self, counter: Counter, total: int | None, ts: float) -> float | None:
        """Within the time since the port's last reading."""
        old, then = self.totals.pop(counter, (None, ts))
        if total is None:
            return None
        self.totals[counter] = (total, ts)
        if old is None or total < old:
            if old and not total:
                self.before_zero[counter] = old
            return None
        # A device that is starting, or a query that failed, may read zero and then the old total again.
        if total and total >= self.before_zero.pop(counter, total + 1):
            return None
        return total - old if then == self.ts else math.ceil((total - old) * (ts - self.ts) / (ts - then))


class Meter:
    """A total that fell was reset or wrapped: its amount is unknown, so it is left out."""

    def __init__(self) -> None:
        self._ports: dict[tuple[str, str], _History] = {}

    def records(self, readings: Iterable[PortReading]) -> Records:
        """Each port's readings must come in order of time; a repeated one is ignored."""
        records: Records = {"port_samples": [], "host_samples": [], "events": []}
        for reading in readings:
            self._add(reading, records)
        return records

    def _add(self, reading: PortReading, records: Records) -> None:
        key, ts = (reading.device, reading.port), reading.ts
        history = self._ports.get(key)
        elapsed = ts - history.ts if history else math.inf
        if -MAX_GAP_S < elapsed < reading.exact_to_s:
            return
        if not history or history.epoch != reading.epoch or abs(elapsed) >= MAX_GAP_S:
            history = self._ports[key] = _History(ts, reading.epoch, up=history.up if history else None)
        cleared = any(
            counter.column in BYTES and total is not None and total < history.totals.get(counter, (0,))[0]
            for counter, total in reading.totals.items()
        )
        amounts = add_up({c: history.amount(c, total, ts) for c, total in reading.totals.items()})
        history.ts, gbps = ts, reading.levels.get("gbps")
        max_bytes = MAX_OVER_SPEED * gbps * BYTES_PER_GBIT * elapsed if gbps else math.inf
        if cleared or any(amounts.get(name, 0) > max_bytes for name in BYTES):
            amounts = {}
        event: Record = {"ts": ts, "device": reading.device, "component": reading.port}
        if amounts.pop(WATCHDOG, 0):
            records["events"].append(event | {"kind": "pfc_watchdog"})
        if gbps is not None:
            if history.up not in (None, gbps > 0):
                records["events"].append(event | {"kind": "link_up" if gbps else "link_down"})
            history.up = gbps > 0
        if reading.port == WHOLE_HOST and amounts:
            shares = {name: round(min(1, seconds / elapsed), 4) for name, seconds in amounts.items()}
            records["host_samples"].append({"ts": ts, "host": reading.device, **shares})
        elif abs(elapsed) < MAX_GAP_S and (amounts or reading.levels):
            # Several priorities may be paused at once.
            amounts = {n: min(v, elapsed) if n in _TIMERS else math.ceil(v) for n, v in amounts.items()}
            place: Record = {"device": reading.device, "port": reading.port}
            records["port_samples"].append(
                {"ts": ts, "interval_s": round(elapsed, 4), **place, **amounts, **reading.levels}
            )
