"""A packet capture: RoCE flows, pauses, LLDP neighbours, and sFlow on its way to a collector."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from scapy.error import Scapy_Exception
from scapy.utils import RawPcapReader

from fabriclens.formats.cabling.neighbours import Neighbour, neighbour_links
from fabriclens.formats.packets import frames
from fabriclens.formats.packets.control import Pauses, read_lldp
from fabriclens.formats.packets.roce import RoceFlows
from fabriclens.formats.packets.sflow import SFLOW_PORT, is_sflow
from fabriclens.formats.packets.sflow_files import SflowFile
from fabriclens.formats.parsed import Origin, Parsed, observed_at
from fabriclens.model.errors import BadInputError
from fabriclens.model.records import Record

ASSUMED_GBPS = 400  # a pause is given in bit times, and a capture does not hold the link's speed
_ETHERNET, _COOKED, _COOKED_2, _RAW_IP = 1, 113, 276, (101, 228, 229)


def _frames(stream: IO[bytes]) -> Iterator[tuple[int, int, bytes, int]]:
    """(nanoseconds, link type, the bytes kept, the length on the wire)"""
    logging.getLogger("scapy").setLevel(logging.CRITICAL)
    try:
        reader: Any = RawPcapReader(stream)
        for data, about in reader:
            if hasattr(about, "tsresol"):
                ticks = ((about.tshigh or 0) << 32) + (about.tslow or 0)
                yield ticks * 10**9 // about.tsresol, about.linktype, data, about.wirelen
            else:
                nanoseconds = about.sec * 10**9 + about.usec * (1 if reader.nano else 1000)
                yield nanoseconds, reader.linktype, data, about.wirelen
    except Scapy_Exception as error:
        raise BadInputError(f"the capture is damaged: {error}") from None


def _unwrapped(link_type: int, data: bytes) -> tuple[str, int, bytes]:
    """The sender's MAC address, the EtherType and the payload."""
    if link_type in (_ETHERNET, _COOKED):
        return data[6:12].hex(":"), *frames.ether_payload(data, 12 if link_type == _ETHERNET else 14)
    if link_type == _COOKED_2:
        return data[12:18].hex(":"), *frames.ether_payload(data[:2] + data[20:], 0)
    if link_type in _RAW_IP:
        return "", frames.IPV6 if data[:1] >= b"\x60" else frames.IPV4, data
    raise BadInputError(
        f"the capture has link type {link_type}; only Ethernet, Linux cooked and raw IP are read"
    )


def read_pcap(stream: IO[bytes], origin: Origin) -> Parsed:
    counts: Counter[str] = Counter()
    flows, pauses, sflow = RoceFlows(), Pauses(origin.gbps or ASSUMED_GBPS), SflowFile()
    neighbours: dict[Neighbour, dict[str, Any]] = {}
    per_second: Counter[tuple[int, str, str, int | None, int]] = Counter()
    first = last = 0
    for last, link_type, data, length in _frames(stream):
        first = first or last
        sender, ether_type, payload = _unwrapped(link_type, data)
        packet, kind = frames.decode_packet(ether_type, payload), "other"
        if packet and packet.roce:
            kind = "roce"
            flows.add(packet, packet.roce, length)
            per_second[last // 10**9, packet.src_ip, packet.dst_ip, packet.src_port, packet.roce.qp] += length
        elif packet and packet.datagram and (packet.dst_port == SFLOW_PORT or is_sflow(packet.datagram)):
            kind = "sflow" if sflow.add(packet.datagram, last / 1e9) else "damaged"
        elif packet and packet.datagram is not None and packet.dst_port == frames.ROCE_PORT:
            kind = "damaged"
        elif ether_type == frames.MAC_CONTROL:
            kind = "pause" if pauses.add(sender, payload, (last - first) / 1e9) else "damaged"
        elif ether_type == frames.LLDP:
            announced = read_lldp(payload, origin.port or "")
            kind = "lldp" if announced else "damaged"
            neighbours.update([announced] if announced else [])
        counts[kind] += 1
    parsed = sflow.parsed() if counts["sflow"] else Parsed("pcap")
    parsed.skipped = counts["damaged"] + counts["other"] * bool(counts["sflow"])
    parsed.details |= {
        "packets": dict(counts),
        "flows": flows.described(),
        "pauses": pauses.described(),
        "neighbours": [
            {"device": n.device, "port": n.port} | n._asdict() | more for n, more in neighbours.items()
        ],
    }
    for (second, source, target, port, qp), sent in per_second.items():
        flow: Record = {"src_ip": source, "dst_ip": target, "src_port": port, "dst_qp": qp}
        parsed.records["flow_samples"].append({"ts": second, "device": origin.host, "bytes": sent, **flow})
    # A capture also holds what its own host announces.
    others = [n for n in neighbours if n.device.split(".")[0] != origin.host]
    parsed.records["links"] += observed_at(last / 1e9, neighbour_links(origin.host, others))
    if neighbours and not origin.port:
        parsed.notes.append(
            "To make a cable of an LLDP neighbour, say where it was captured: --host and --port."
        )
    if counts["pause"] and not origin.gbps:
        parsed.notes.append(f"Pause times are for {ASSUMED_GBPS} Gb/s; give the link's speed with --gbps.")
    return parsed
