"""sFlow version 5 on the wire."""

import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fabriclens.formats.counters import WATCHDOG, Counter, Totals
from fabriclens.formats.packets.frames import IPV4, IPV6, Packet, decode_packet, ether_payload

SFLOW_PORT = 6343
_FLOW, _COUNTERS, _EXPANDED_FLOW, _EXPANDED_COUNTERS, _DROP = 1, 2, 3, 4, 5
_RAW_HEADER, _IPV4_DATA, _IPV6_DATA, _EGRESS_QUEUE, _TRAP, _DROP_REASON = 1, 3, 4, 1036, 1041, 1042
_GENERIC, _ETHERNET, _PFC, _PORT_NAME = 1, 2, 11, 1005
_SUMMARIES = {_IPV4_DATA: (socket.AF_INET, 4), _IPV6_DATA: (socket.AF_INET6, 16)}
_ETHERNET_HEADER, _IP_HEADERS = 1, {11: IPV4, 12: IPV6}
_THIS_DEVICE, _NO_COUNTER_32 = 0x3FFFFFFF, 2**32 - 1
_WORDS = [struct.Struct(f">{count}I") for count in range(14)]
_GENERIC_FIELDS = struct.Struct(">IIQIIQ6IQ6I")
_GENERIC_COUNTERS = {
    5: "rx_bytes",
    6: "rx_packets",
    9: "rx_discards",
    12: "tx_bytes",
    13: "tx_packets",
    16: "tx_discards",
}
_PFC_COUNTERS = (
    Counter("pause_sent_frames"),
    Counter("pause_received_frames"),
    Counter("pause_received_s", scale=1e-6),
    Counter(WATCHDOG),
)


class MalformedError(ValueError):
    """Cut short, or not sFlow version 5."""


class FlowSample(NamedTuple):
    rate: int
    in_index: int | None
    out_index: int | None
    """None where it is unknown, several ports, or a discard."""
    frame_length: int
    packet: Packet | None


class DropSample(NamedTuple):
    in_index: int | None
    out_index: int | None
    reason: int
    queue: int | None
    text: str
    """The name of the hardware's trap, or Linux's reason."""
    packet: Packet | None


@dataclass
class CounterSample:
    sequence: int
    index: int | None = None
    """None where it is of no interface, but of a host, say."""
    name: str = ""
    gbps: float | None = None
    totals: Totals = field(default_factory=dict)
    has_unsure_pauses: bool = False
    """It counts pause frames, but may have their directions swapped, so they are left out."""


@dataclass
class Datagram:
    agent: str
    sub_agent: int
    uptime_ms: int
    flows: list[FlowSample] = field(default_factory=list)
    counters: list[CounterSample] = field(default_factory=list)
    drops: list[DropSample] = field(default_factory=list)


def is_sflow(data: bytes) -> bool:
    return data[:7] == b"\0\0\0\5\0\0\0" and data[7:8] in (b"\1", b"\2")


def decode_datagram(data: bytes) -> Datagram:
    if not is_sflow(data):
        raise MalformedError("not sFlow version 5")
    family, at = (socket.AF_INET, 12) if data[7] == 1 else (socket.AF_INET6, 24)
    try:
        sub_agent, _, uptime_ms, count = _WORDS[4].unpack_from(data, at)
        datagram = Datagram(socket.inet_ntop(family, data[8:at]), sub_agent, uptime_ms)
        for tag, body in _tagged(data, at + 16, count):
            if tag in (_FLOW, _EXPANDED_FLOW):
                datagram.flows.append(_flow(body, expanded=tag == _EXPANDED_FLOW))
            elif tag in (_COUNTERS, _EXPANDED_COUNTERS):
                datagram.counters.append(_counters(body, expanded=tag == _EXPANDED_COUNTERS))
            elif tag == _DROP:
                datagram.drops.append(_drop(body))
    except struct.error:
        raise MalformedError("the datagram is cut short") from None
    return datagram


def _tagged(data: bytes, at: int, count: int) -> Iterator[tuple[int, bytes]]:
    for _ in range(count):
        tag, length = _WORDS[2].unpack_from(data, at)
        at += 8 + length
        if at > len(data):
            raise MalformedError("the datagram is cut short")
        yield tag, data[at - length : at]


def _index(form: int, value: int) -> int | None:
    return value if not form and value not in (0, _THIS_DEVICE, 2**32 - 1) else None


def _string(record: bytes) -> str:
    return record[4 : 4 + _WORDS[1].unpack_from(record)[0]].partition(b"\0")[0].decode(errors="replace")


def _trap(record: bytes | None) -> str:
    """Its name follows its group's, which is padded to whole words."""
    if not record:
        return ""
    return _string(record[4 + (_WORDS[1].unpack_from(record)[0] + 3) // 4 * 4 :]) or _string(record)


def _header(record: bytes) -> tuple[int, Packet | None]:
    protocol, frame_length, _, kept = _WORDS[4].unpack_from(record)
    header = record[16 : 16 + kept]
    if protocol == _ETHERNET_HEADER:
        return frame_length, decode_packet(*ether_payload(header))
    return frame_length, decode_packet(_IP_HEADERS.get(protocol, 0), header)


def _summary(record: bytes, family: socket.AddressFamily, size: int) -> tuple[int, Packet]:
    """What some agents send in place of the header."""
    length, _, source, target, src_port, dst_port = struct.unpack_from(f">II{size}s{size}sII", record)
    src_ip, dst_ip = socket.inet_ntop(family, source), socket.inet_ntop(family, target)
    return length, Packet(src_ip, dst_ip, 0, src_port, dst_port)


def _flow(body: bytes, *, expanded: bool) -> FlowSample:
    if expanded:
        _, _, _, rate, _, _, in_form, into, out_form, out, count = _WORDS[11].unpack_from(body)
    else:
        _, _, rate, _, _, into, out, count = _WORDS[8].unpack_from(body)
        in_form, out_form = into >> 30, out >> 30
    length, packet = 0, None
    for tag, record in _tagged(body, 44 if expanded else 32, count):
        if tag == _RAW_HEADER:
            length, packet = _header(record)
        elif tag in _SUMMARIES and not packet:
            length, packet = _summary(record, *_SUMMARIES[tag])
    return FlowSample(rate, _index(in_form, into), _index(out_form, out), length, packet)


def _drop(body: bytes) -> DropSample:
    _, _, _, _, into, out, reason, count = _WORDS[8].unpack_from(body)
    records = dict(_tagged(body, 32, count))
    return DropSample(
        _index(0, into),
        _index(0, out),
        reason,
        _WORDS[1].unpack_from(records[_EGRESS_QUEUE])[0] if _EGRESS_QUEUE in records else None,
        _trap(records.get(_TRAP)) or (_string(records[_DROP_REASON]) if _DROP_REASON in records else ""),
        _header(records[_RAW_HEADER])[1] if _RAW_HEADER in records else None,
    )


def _counters(body: bytes, *, expanded: bool) -> CounterSample:
    if expanded:
        sequence, source_kind, source, count = _WORDS[4].unpack_from(body)
    else:
        sequence, source, count = _WORDS[3].unpack_from(body)
        source_kind, source = source >> 24, source & 0xFFFFFF
    sample = CounterSample(sequence, _index(source_kind, source))
    found: list[tuple[Counter, int]] = []
    for tag, record in _tagged(body, 16 if expanded else 12, count):
        if tag == _GENERIC:
            fields = _GENERIC_FIELDS.unpack_from(record)
            sample.index = fields[0]
            sample.gbps = (fields[2] / 1e9 if 0 < fields[2] < 2**63 else None) if fields[4] & 2 else 0
            found += [(Counter(column), fields[at]) for at, column in _GENERIC_COUNTERS.items()]
            found.append((Counter("rx_errors", fallback=1), fields[10]))
        elif tag == _ETHERNET:
            found.append((Counter("rx_errors"), _WORDS[2].unpack_from(record)[1]))
        elif tag == _PFC:
            fields = _WORDS[4].unpack_from(record)
            # host-sflow 2.1.24 and 2.1.25 send the frames received in place of those sent, and the reverse.
            # That would blame the wrong end. They are known only by giving no time and no storms.
            sample.has_unsure_pauses = fields[2:] == (_NO_COUNTER_32,) * 2 != fields[:2]
            if not sample.has_unsure_pauses:
                found += zip(_PFC_COUNTERS, fields, strict=True)
        elif tag == _PORT_NAME:
            sample.name = _string(record)
    # All ones mean that there is no such counter.
    sample.totals = {counter: total for counter, total in found if total not in (_NO_COUNTER_32, 2**64 - 1)}
    return sample
