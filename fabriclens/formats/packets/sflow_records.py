"""sFlow datagrams as records. An agent is an address and a port an ifIndex, until something names them."""

from collections import Counter
from dataclasses import dataclass, field

from fabriclens.formats.counters import PortReading
from fabriclens.formats.packets.drop_reasons import DROP_REASONS
from fabriclens.formats.packets.sflow import Datagram, DropSample, MalformedError, decode_datagram
from fabriclens.model import units
from fabriclens.model.records import Record, Records

# A datagram that was overtaken is no restart.
REORDERED_MS = 30_000
MAX_PORTS = 1_000_000  # anyone can send datagrams, so what is remembered of them is bounded
# Equal packets sampled at one moment would be one record, so the samples of a burst are set apart.
BURST_S, SAMPLE_SPACING_S = 0.1, 2e-6


@dataclass
class Directory:
    """What other sources know of the switches."""

    devices: dict[str, str] = field(default_factory=dict)
    """By address."""
    ports: dict[tuple[str, int], str] = field(default_factory=dict)
    """By device and ifIndex."""

    def learn(self, facts: Records) -> None:
        for row in facts.get("devices", ()):
            if row.get("address"):
                self.devices[str(row["address"])] = str(row["device"])
        self.devices.update({str(row["ip"]): str(row["device"]) for row in facts.get("addresses", ())})
        for row in facts.get("ports", ()):
            if isinstance(index := row.get("if_index"), int):
                self.ports[str(row["device"]), index] = str(row["port"])


class SflowReader:
    def __init__(self, directory: Directory | None = None) -> None:
        self._directory = directory or Directory()
        self.counts: Counter[str] = Counter()
        self.agents: dict[tuple[str, int], tuple[int, int]] = {}
        """By address and sub-agent: its uptime, and how often it restarted."""
        self._sequences: dict[tuple[str, int, int], tuple[int, int]] = {}
        self._ports: dict[tuple[str, str], int] = {}
        self._flows: list[Record] = []
        self._readings: list[PortReading] = []
        self._drops: dict[tuple[str, str | None, int, str], tuple[float, int, DropSample]] = {}
        self._last_ts = 0.0
        self._with_unsure_pauses: set[str] = set()

    @property
    def waiting(self) -> int:
        return len(self._flows) + len(self._readings)

    def add(self, data: bytes, ts: float) -> Datagram | None:
        try:
            datagram = decode_datagram(data)
        except MalformedError:
            self.counts["malformed"] += 1
            return None
        self.counts.update(
            datagrams=1,
            flow_samples=len(datagram.flows),
            counter_samples=len(datagram.counters),
            drop_samples=len(datagram.drops),
        )
        if len(self._ports) + len(self.agents) + len(self._sequences) > MAX_PORTS:
            self._ports, self.agents, self._sequences = {}, {}, {}
            self._with_unsure_pauses.clear()
        device = self._directory.devices.get(datagram.agent, datagram.agent)
        self._add_counters(datagram, device, ts)
        ts = max(ts, self._last_ts) if abs(ts - self._last_ts) < BURST_S else ts
        for rate, into, out, length, packet in datagram.flows:
            if packet:
                ts += SAMPLE_SPACING_S
                self._flows.append(
                    {
                        "ts": ts,
                        "device": device,
                        "src_ip": packet.src_ip,
                        "dst_ip": packet.dst_ip,
                        "bytes": length * rate,
                        "in_port": self._port(device, into),
                        "out_port": self._port(device, out),
                        "src_port": packet.src_port,
                        "dst_qp": packet.roce.qp if packet.roce else None,
                    }
                )
        self._last_ts = ts
        for drop in datagram.drops:
            key = (device, self._port(device, drop.out_index or drop.in_index), drop.reason, drop.text)
            first, count, example = self._drops.get(key, (ts, 0, drop))
            self._drops[key] = (first, count + 1, example)
        return datagram

    def _port(self, device: str, index: int | None) -> str | None:
        return None if index is None else self._directory.ports.get((device, index)) or str(index)

    def _add_counters(self, datagram: Datagram, device: str, ts: float) -> None:
        agent = (datagram.agent, datagram.sub_agent)
        uptime_ms, restarts = self.agents.get(agent, (0, 0))
        restarts += datagram.uptime_ms < uptime_ms - REORDERED_MS
        self.agents[agent] = (datagram.uptime_ms, restarts)
        for sample in datagram.counters:
            if sample.index is None or not sample.totals:
                continue
            if sample.has_unsure_pauses:
                self._with_unsure_pauses.add(device)
            if sample.name:
                self._directory.ports.setdefault((device, sample.index), sample.name)
            port = sample.name or self._port(device, sample.index) or ""
            self._ports[device, port] = sample.index
            # A sample's sequence starts again when its counters are cleared.
            last, clears = self._sequences.get((*agent, sample.index), (-1, 0))
            clears += sample.sequence < last
            self._sequences[*agent, sample.index] = (sample.sequence, clears)
            levels = {} if sample.gbps is None else {"gbps": sample.gbps}
            if sample.sequence != last or not last:
                epoch = (restarts, clears)
                self._readings.append(PortReading(ts, device, port, sample.totals, levels, epoch))

    def take(self) -> tuple[Records, list[PortReading]]:
        events: list[Record] = []
        for (device, port, reason, _), (ts, count, drop) in self._drops.items():
            what = {"kind": "packet_drop", "code": str(reason), "text": _describe(drop, count)}
            events.append({"ts": ts, "device": device, "component": port, **what})
        taken = {"flow_samples": self._flows, "events": events}, self._readings
        self._flows, self._readings, self._drops = [], [], {}
        return taken

    def limits(self) -> list[str]:
        return [
            f"The pause frames of {units.listing(sorted(self._with_unsure_pauses))} are left out, because "
            "host-sflow swaps their directions; add them to [[collect.gnmi]] or [[collect.snmp]]."
        ] * bool(self._with_unsure_pauses)

    def facts(self) -> Records:
        ports: list[Record] = [{"device": d, "port": p, "if_index": i} for (d, p), i in self._ports.items()]
        return {"ports": ports}


def _describe(drop: DropSample, count: int) -> str:
    reason = DROP_REASONS.get(drop.reason, f"reason {drop.reason}") + f" ({drop.text})" * bool(drop.text)
    queue = "" if drop.queue is None else f", queue {drop.queue}"
    flow = f", first from {drop.packet.src_ip} to {drop.packet.dst_ip}" if drop.packet else ""
    return f"{count} reported: {reason}{queue}{flow}"
