"""What a NIC's totals grew by between saved readings."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fabriclens.formats.counters import MAX_GAP_S, add_up
from fabriclens.formats.parsed import UNKNOWN_HOST, Parsed
from fabriclens.formats.rdma import ethtool, sysfs, tool
from fabriclens.formats.rdma.counters import FILE_TIME_S
from fabriclens.model import units

# By format: what its user calls it, and how to get its readings back from its details.
NIC_READINGS = {
    "ethtool": ("ethtool", ethtool.readings),
    "rdma-sysfs": ("sysfs", sysfs.readings),
    "rdma-tool": ("`rdma statistic`", tool.readings),
}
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
    "retransmits": "retransmits",
    "ack_timeouts": "time-outs",
    "unresponsive_peers": "unresponsive peers",
    "link_downs": "link outages",
}


@dataclass(frozen=True)
class Growth:
    """Of a port's totals, from its first reading to its last."""

    source: str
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
        readings = f"The {self.source} readings of {self.name}"
        if not self.amounts:
            return f"{readings} cannot be compared: their totals fell, or are of an unknown driver."
        if any(FILE_TIME_S <= b - a < MAX_GAP_S for a, b in itertools.pairwise(self.times)):
            return None
        apart = f"are {units.duration(self.seconds)} apart" if self.seconds else "have the same file time"
        grown = self.in_words(column for column in _WORDS if self.amounts.get(column)) or "nothing"
        return f"{readings} {apart}, so they give no rates. Between them the totals grew by {grown}."


def growths(files: Iterable[Parsed]) -> Iterator[Growth]:
    by_port = defaultdict(list)
    for parsed in (parsed for parsed in files if parsed.format in NIC_READINGS):
        source, readings_in = NIC_READINGS[parsed.format]
        for reading in readings_in(parsed.details):
            by_port[source, reading.device, reading.port, reading.epoch].append(reading)
    for (source, device, port, _), readings in by_port.items():
        # One copy of sysfs is saved for its addresses, and has dozens of ports.
        if len(readings) == 1 and source != "ethtool":
            continue
        times = sorted(reading.ts for reading in readings)
        # Copies have lost their times, but totals only rise.
        timed = times[-1] - times[0] >= FILE_TIME_S
        readings.sort(key=lambda r: (r.ts * timed, sum(filter(None, r.totals.values()))))
        first, last = readings[0].totals, readings[-1].totals
        grown = {
            it: None if total is None or (old := first[it]) is None else total - old
            for it, total in last.items()
            if it in first
        }
        comparable = len(readings) > 1 and min(filter(None, grown.values()), default=0) >= 0
        yield Growth(source, device, port, times, add_up(grown) if comparable else {})
