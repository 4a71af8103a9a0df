"""One switch's stream of leaves, cut into readings of its ports."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from fabriclens.formats.cabling.neighbours import Neighbour, neighbour_links
from fabriclens.formats.counters import BYTES, Counter, PortReading
from fabriclens.formats.gnmi.mapping import COUNTS, NEIGHBOURS, STATES, Vendor
from fabriclens.formats.gnmi.updates import Path
from fabriclens.formats.parsed import whole_number
from fabriclens.model.names import mac_name
from fabriclens.model.records import Records

# A leaf that comes again sooner than this was sent twice.
SAME_ROUND_S = 0.05
STALE_STAMP_S = 300  # a byte counter whose stamp lags the other leaves' by this much has stood still
# Optics read this where a lane is unused or dark.
DARK_DBM = -40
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
    """Never through a float. All ones mean that there is no such counter."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,20}", value):
        value = int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**64 - 1 else None


class Switch:
    """Leaves come one by one, or as subtrees. A port's reading is complete when one of them comes again."""

    def __init__(self, device: str, vendor: Vendor) -> None:
        self.device, self._vendor = device, vendor
        self._ports: dict[str, _Port] = defaultdict(_Port)
        self._readings: list[PortReading] = []
        self.understood = self.not_understood = 0

    def add(self, ts: float, leaves: list[tuple[Path, Any]]) -> None:
        for path, value in leaves:
            if not (meaning := self._vendor.meaning(path)):
                self.not_understood += 1
                continue
            self.understood += 1
            name, counter = meaning
            port = self._ports[name]
            if counter.column in NEIGHBOURS:
                keys = counter.part[0] if isinstance(counter.part, tuple) else ()
                port.neighbours[keys][counter.column.removeprefix("lldp_")] = str(value)
                port.neighbour_times[keys] = ts
                continue
            if counter in port.round and ts - port.round[counter][1] > SAME_ROUND_S:
                self._close_round(name, port)
            if counter.column in STATES:
                port.states[counter] = value
            port.round[counter], port.latest = (value, ts), max(port.latest, ts)

    def delete(self, path: Path) -> None:
        keys = [value for _, keyed in path for _, value in keyed]
        if not keys or not (port := self._ports.get(keys[0])):
            return
        if meaning := self._vendor.meaning(path):
            port.states.pop(meaning[1], None)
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
                reading.totals[counter] = _total(value)
            elif counter.column in STATES or (number := _real(value)) is None:
                continue
            elif counter.column.endswith("_dbm"):
                column = counter.column.replace("_dbm", "_mw")
                if DARK_DBM < number * counter.scale < -DARK_DBM:
                    milliwatts = round(10 ** (number * counter.scale / 10), 4)
                    levels[column] = min(levels.get(column, milliwatts), milliwatts)
            # A watermark holds the peak since its last reset, so only a change is of this interval.
            elif counter.column == "queue_max_bytes" or port.watermarks.setdefault(counter, number) != number:
                port.watermarks[counter] = number
                levels["queue_max_bytes"] = max(levels.get("queue_max_bytes", 0), number * counter.scale)
        if (gbps := port.gbps()) is not None:
            levels["gbps"] = gbps
        port.round = {}
        self._readings.append(reading)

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
