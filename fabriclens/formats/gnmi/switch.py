"""One switch's stream of leaves, cut into readings of its ports."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fabriclens.formats.cabling.neighbours import Neighbour, neighbour_links
from fabriclens.formats.counters import BYTES, Counter, PortReading
from fabriclens.formats.gnmi.mapping import (
    COUNTS,
    NAMES,
    NEIGHBOURS,
    PORT,
    STATES,
    SUBINTERFACE,
    Meaning,
    Vendor,
)
from fabriclens.formats.gnmi.updates import Path
from fabriclens.formats.parsed import whole_number
from fabriclens.model import units
from fabriclens.model.names import mac_name
from fabriclens.model.records import Records

# A leaf that comes again sooner than this was sent twice.
SAME_ROUND_S = 0.05
STALE_STAMP_S = 300  # a byte counter whose stamp lags the other leaves' by this much has stood still
# Optics read this where a lane is unused or dark.
DARK_DBM = -40
_NO_COUNTER = 2**64 - 1
_SPEED = re.compile(r"(\d+(?:\.\d+)?)([MG])")


@dataclass
class _Port:
    states: dict[Counter, Any] = field(default_factory=dict)
    neighbours: dict[object, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    neighbour_times: dict[object, float] = field(default_factory=dict)
    watermarks: dict[Counter, float] = field(default_factory=dict)
    round: dict[Counter, tuple[Any, float]] = field(default_factory=dict)
    """The leaves since the last reading, each with its time."""
    latest: float = 0

    def state(self, column: str) -> Any:
        ways = sorted((c for c in self.states if c.column == column), key=lambda counter: counter.fallback)
        return self.states[ways[0]] if ways else None

    def gbps(self) -> float | None:
        if re.search(r"down|not.present", str(self.state("oper_status")), re.IGNORECASE):
            return 0
        for counter in sorted((c for c in self.states if c.column == "gbps"), key=lambda c: c.fallback):
            if named := _SPEED.search(str(self.states[counter])):
                return float(named[1]) / (1000 if named[2] == "M" else 1)
            if number := _real(self.states[counter]):
                return abs(number) * counter.scale
        return None


def _real(value: Any) -> float | None:
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (ValueError, OverflowError):
        return None


def _total(value: Any) -> int | None:
    """Never through a float."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,20}", value):
        value = int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < _NO_COUNTER else None


def _port_name(value: Any) -> str:
    """Ciena's comes in quotes."""
    return str(value).strip('\\"')


def _entries(leaves: list[tuple[Meaning, Any]]) -> Iterator[dict[Meaning, Any]]:
    """Leaves with no key, port by port. The next port begins where a leaf comes again."""
    entry: dict[Meaning, Any] = {}
    for meaning, value in leaves:
        if meaning in entry:
            yield entry
            entry = {}
        entry[meaning] = value
    yield entry


class Switch:
    """Leaves come one by one, or as subtrees. A port's reading is complete when one of them comes again."""

    def __init__(self, device: str, vendor: Vendor) -> None:
        self.device, self._vendor = device, vendor
        self._ports: dict[str, _Port] = defaultdict(_Port)
        self._readings: list[PortReading] = []
        self._references: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        self.understood = self.not_understood = 0
        self.columns: set[str] = set()
        """Those that it has ever given."""
        self.skipped: dict[str, int] = defaultdict(int)
        """Values that are of no port or are no number, by their leaf's name."""

    def add(self, ts: float, leaves: list[tuple[Path, Any]]) -> None:
        meaning_of = self._vendor.meaning
        known = [(meaning, value) for path, value in leaves if (meaning := meaning_of(path))]
        self.not_understood += len(leaves) - len(known)
        self.understood += len(known)
        keyless = []
        for meaning, value in known:
            if meaning.key is None:
                keyless.append((meaning, value))
            elif meaning.counter.column in NAMES:
                self._refer(meaning.tree, meaning.key, meaning.counter.column, _port_name(value))
        references = self._references
        for (tree, key, counter), value in known:
            if key is not None and counter.column not in NAMES:
                name = self._port_of(tree, key) if (tree, key) in references else key
                self._add_leaf(ts, name, counter, value)
        for entry in _entries(keyless):
            name = next((_port_name(v) for meaning, v in entry.items() if meaning.counter.column == PORT), "")
            for (_, _, counter), value in entry.items():
                if counter.column in NAMES:
                    continue
                if name:
                    self._add_leaf(ts, name, counter, value)
                else:
                    self._skip(counter)

    def _port_of(self, tree: str, key: str) -> str:
        """A subinterface's counts may be among its port's already, so they stay apart."""
        reference = self._references.get((tree, key), {})
        return key if SUBINTERFACE in reference else reference.get(PORT) or key

    def _refer(self, tree: str, key: str, column: str, value: str) -> None:
        is_new = column not in self._references[tree, key]
        self._references[tree, key][column] = value
        name = self._port_of(tree, key)
        # Counters may have come before the leaf that says whose they are.
        if is_new and name != key and (early := self._ports.pop(key, None)) and not early.states:
            for counter, (total, ts) in early.round.items():
                self._add_leaf(ts, name, counter, total)

    def _add_leaf(self, ts: float, name: str, counter: Counter, value: Any) -> None:
        port = self._ports[name]
        if counter.column in NEIGHBOURS:
            keys = counter.part[0] if isinstance(counter.part, tuple) else ()
            port.neighbours[keys][counter.column.removeprefix("lldp_")] = str(value)
            port.neighbour_times[keys] = ts
            return
        if counter in port.round and ts - port.round[counter][1] > SAME_ROUND_S:
            self._close_round(name, port)
        if counter.column in STATES:
            port.states[counter] = value
        port.round[counter], port.latest = (value, ts), max(port.latest, ts)

    def _skip(self, counter: Counter) -> None:
        self.skipped[counter.part[1] if isinstance(counter.part, tuple) else counter.column] += 1

    def delete(self, path: Path) -> None:
        keys = [value for _, keyed in path for _, value in keyed]
        if not keys:
            return
        if (path[-1][1] and len(keys) == 1) or any(name == "interface-ref" for name, _ in path):
            self._references.pop((path[0][0], keys[0]), None)
        if not (port := self._ports.get(keys[0])):
            return
        if meaning := self._vendor.meaning(path):
            port.states.pop(meaning.counter, None)
        elif any(name == "lldp" for name, _ in path):
            for gone in [tuple(keys[1:])] if keys[1:] else list(port.neighbours):
                port.neighbours.pop(gone, None)
        elif path[-1][1] and len(keys) == 1 and path[0][0].startswith("interface"):
            del self._ports[keys[0]]

    def forget_neighbours(self, before: float) -> None:
        """Deletes are optional, so one that is no longer sent gives way to one that is."""
        for port in self._ports.values():
            for key in list(port.neighbours):
                if port.neighbour_times[key] < before < max(port.neighbour_times.values()):
                    del port.neighbours[key]

    def take(self, quiet_since: float = math.inf) -> list[PortReading]:
        """Also ends the rounds that have had no leaf since then."""
        for name, port in self._ports.items():
            if port.round and port.latest <= quiet_since:
                self._close_round(name, port)
        readings, self._readings = self._readings, []
        return readings

    def _close_round(self, name: str, port: _Port) -> None:
        # EOS stamps a counter with the time at which it last changed.
        counted = max((ts for counter, (_, ts) in port.round.items() if counter.column in BYTES), default=0)
        latest = max(ts for _, ts in port.round.values())
        ts = counted if latest - counted < STALE_STAMP_S else latest
        reading = PortReading(ts, self.device, name, epoch=port.state("last_clear"))
        levels = reading.levels
        for counter, (value, _) in port.round.items():
            if counter.column in COUNTS:
                reading.totals[counter] = total = _total(value)
                if total is not None:
                    self.columns.add(counter.column)
                elif str(value) != str(_NO_COUNTER):
                    self._skip(counter)
            elif counter.column in STATES:
                continue
            elif (number := _real(value)) is None:
                # An empty cage or a dark lane has no number of dBm.
                if not counter.column.endswith("_dbm"):
                    self._skip(counter)
            elif counter.column.endswith("_dbm"):
                column = counter.column.replace("_dbm", "_mw")
                if DARK_DBM < number * counter.scale < -DARK_DBM:
                    milliwatts = round(10 ** (number * counter.scale / 10), 4)
                    levels[column] = min(levels.get(column, milliwatts), milliwatts)
            else:
                self.columns.add(counter.column)
                # A watermark holds the peak since its last reset, so only a change is of this interval.
                if counter.column == "queue_max_bytes" or port.watermarks.get(counter, number) != number:
                    levels["queue_max_bytes"] = max(levels.get("queue_max_bytes", 0), number * counter.scale)
                port.watermarks[counter] = number
        if (gbps := port.gbps()) is not None:
            levels["gbps"] = gbps
        port.round = {}
        self._readings.append(reading)

    def describe_skipped(self) -> str:
        leaves = units.listing(sorted(self.skipped), 3)
        return f"Values of {leaves} were skipped, because they are not numbers or name no port."

    def neighbours(self) -> list[Neighbour]:
        return [Neighbour(name, **n) for name, port in self._ports.items() for n in port.neighbours.values()]

    def facts(self) -> Records:
        return {
            "ports": [
                {
                    "device": self.device,
                    "port": name,
                    "if_index": whole_number(port.state("if_index")),
                    "mac": mac_name(str(port.state("mac"))),
                    "alias": str(port.state("alias") or "") or None,
                }
                for name, port in self._ports.items()
            ],
            "links": neighbour_links(self.device, self.neighbours()),
        }
