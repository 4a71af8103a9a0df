"""A NIC's ethtool statistics, and what they show of its priorities."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from fabriclens.formats.counters import MAX_GAP_S, PortReading, Totals, add_up
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed
from fabriclens.formats.rdma.counters import ETHTOOL
from fabriclens.model import units
from fabriclens.model.records import Record

HEADER = re.compile(r"^NIC statistics:\s*$", re.MULTILINE)
_PRIORITY_BYTES = re.compile(r"tx_prio(\d)_bytes")
# mlx5 has these only for the priorities that have PFC on.
_PRIORITY_PAUSE = re.compile(r"rx_prio(\d)_pause")
_LINK_PAUSE = "rx_global_pause"
_LINE = re.compile(r"\s*([^:]+): (\d{1,20})\s*")
# Files whose times are nearer than this were copied together.
FILE_TIME_S = 1
_WORDS = {
    "rx_packets": "packets received",
    "tx_packets": "packets sent",
    "rx_bytes": "bytes received",
    "tx_bytes": "bytes sent",
    "rx_errors": "damaged frames",
    "rx_discards": "discards on receiving",
    "tx_discards": "discards on sending",
    "pause_sent_frames": "pause frames sent",
    "pause_received_frames": "pause frames received",
    "pause_sent_s": "s of pauses sent",
    "pause_received_s": "s of pauses received",
    "link_downs": "link outages",
}


def is_wanted(name: str) -> bool:
    return bool(ETHTOOL.meaning(name) or _PRIORITY_BYTES.fullmatch(name))


def ethtool_columns(present: Collection[str], amounts: Mapping[str, int]) -> Record:
    columns: Record = {**ETHTOOL.columns(present, amounts)}
    sent = {
        int(found[1]): amount
        for name, amount in amounts.items()
        if (found := _PRIORITY_BYTES.fullmatch(name))
    }
    if sent:
        protected = {int(found[1]) for name in present if (found := _PRIORITY_PAUSE.fullmatch(name))}
        columns["pfc_mask"] = sum(1 << priority for priority in protected)
        columns["priority"] = max(sent, key=sent.__getitem__) if any(sent.values()) else None
        # With no PFC at all, the fabric may be lossy by design.
        if protected and _LINK_PAUSE not in present:
            columns["unpaused_bytes"] = sum(sent[priority] for priority in sent.keys() - protected)
    return columns


def read_ethtool(text: str, origin: Origin) -> Parsed:
    """It tells neither its port nor its time. Readings appended to one file share the file's."""
    parsed, blocks = Parsed("ethtool"), []
    for block in text.split("NIC statistics:")[1:]:
        lines = [line for line in block.splitlines() if line.strip()]
        found = [match for line in lines if (match := _LINE.fullmatch(line))]
        parsed.skipped += len(lines) - len(found)
        blocks.append({match[1].strip(): int(match[2]) for match in found})
    *earlier, counters = blocks
    parsed.details = {
        "device": origin.host,
        "port": origin.port or origin.file,
        "ts": origin.time,
        "totals": ethtool_columns(counters, counters),
        "counters": counters,
    } | ({"earlier_counters": earlier} if earlier else {})
    parsed.readings = _readings(parsed)[-1:]
    return parsed


def _readings(parsed: Parsed) -> list[PortReading]:
    details, readings = parsed.details, []
    for counters in (*details.get("earlier_counters", ()), details["counters"]):
        totals: Totals = {it: total for name, total in counters.items() if (it := ETHTOOL.meaning(name))}
        place = (details["device"], details["port"])
        readings.append(PortReading(details["ts"], *place, totals, exact_to_s=FILE_TIME_S))
    return readings


@dataclass(frozen=True)
class Growth:
    """Of a port's totals, from its first reading to its last."""

    device: str
    port: str
    times: list[float]
    amounts: dict[str, float]
    """By column. Empty with one reading, and where totals fell."""

    @property
    def name(self) -> str:
        return self.port if self.device == UNKNOWN_HOST else f"{self.device} {self.port}"

    @property
    def seconds(self) -> float | None:
        elapsed = self.times[-1] - self.times[0]
        return elapsed if elapsed >= FILE_TIME_S else None

    def in_words(self, columns: Iterable[str] = tuple(_WORDS)) -> str:
        return ", ".join(
            f"{units.number(self.amounts[column])} {_WORDS[column]}"
            for column in columns
            if column in self.amounts and column in _WORDS
        )

    def why_no_samples(self) -> str | None:
        if len(self.times) == 1:
            return (
                f"There is one ethtool reading of {self.name}, whose totals run since boot. Save a second "
                "under the same file name in another folder, to see what grows."
            )
        readings = f"The ethtool readings of {self.name}"
        if not self.amounts:
            return f"{readings} cannot be compared: their totals fell, or are of an unknown driver."
        if any(FILE_TIME_S <= b - a < MAX_GAP_S for a, b in itertools.pairwise(self.times)):
            return None
        apart = f"are {units.duration(self.seconds)} apart" if self.seconds else "have the same file time"
        grown = self.in_words(column for column in _WORDS if self.amounts.get(column)) or "nothing"
        return f"{readings} {apart}, so they give no rates. Between them the totals grew by {grown}."


def growths(files: Iterable[Parsed]) -> Iterator[Growth]:
    by_port = defaultdict(list)
    for reading in (r for parsed in files if parsed.format == "ethtool" for r in _readings(parsed)):
        by_port[reading.device, reading.port].append(reading)
    for (device, port), readings in by_port.items():
        times = sorted(reading.ts for reading in readings)
        # Copies have lost their times, but totals only rise.
        timed = times[-1] - times[0] >= FILE_TIME_S
        readings.sort(key=lambda r: (r.ts * timed, sum(filter(None, r.totals.values()))))
        first, last = readings[0].totals, readings[-1].totals
        grown = {it: (last[it] or 0) - (first[it] or 0) for it in last if it in first}
        comparable = len(readings) > 1 and min(grown.values(), default=0) >= 0
        yield Growth(device, port, times, add_up(grown) if comparable else {})
