"""A frame's headers, down to RoCE's. By hand: scapy dissects only some thousand packets a second."""

import socket
import struct
from typing import NamedTuple

IPV4, IPV6, ROCE_V1, MAC_CONTROL, LLDP = 0x0800, 0x86DD, 0x8915, 0x8808, 0x88CC
TCP, UDP, ROCE_PORT = 6, 17, 4791
_VLAN_TAGS = frozenset({0x8100, 0x88A8, 0x9100})
_IPV6_OPTIONS = frozenset({0, 43, 60})
_PORTS, _WORDS = struct.Struct(">HH"), struct.Struct(">III")


class Transport(NamedTuple):
    """RoCE's base transport header."""

    opcode: int
    qp: int
    psn: int
    rest: bytes


class Packet(NamedTuple):
    src_ip: str
    dst_ip: str
    traffic_class: int
    src_port: int | None = None
    dst_port: int | None = None
    datagram: bytes | None = None
    """The payload, if this is UDP."""
    roce: Transport | None = None


def ether_payload(frame: bytes, type_at: int = 12) -> tuple[int, bytes]:
    """The EtherType behind any VLAN tags, and what follows it."""
    while (kind := int.from_bytes(frame[type_at : type_at + 2])) in _VLAN_TAGS:
        type_at += 4
    return kind, frame[type_at + 2 :]


def _transport(data: bytes) -> Transport | None:
    if len(data) < 12:
        return None
    first, second, third = _WORDS.unpack_from(data)
    return Transport(first >> 24, second & 0xFFFFFF, third & 0xFFFFFF, data[12:])


def decode_packet(ether_type: int, data: bytes) -> Packet | None:
    """As far as the bytes reach. None if they hold no addresses."""
    if ether_type == IPV4 and len(data) >= 20:
        source, target, traffic_class = socket.inet_ntoa(data[12:16]), socket.inet_ntoa(data[16:20]), data[1]
        # Only the first fragment holds the ports.
        protocol = 0 if data[6] & 0x1F or data[7] else data[9]
        rest = data[(data[0] & 15) * 4 : int.from_bytes(data[2:4]) or None]
    elif ether_type in (IPV6, ROCE_V1) and len(data) >= 40:
        source, target = (socket.inet_ntop(socket.AF_INET6, data[at : at + 16]) for at in (8, 24))
        traffic_class, protocol, rest = int.from_bytes(data[:2]) >> 4 & 0xFF, data[6], data[40:]
        if ether_type == ROCE_V1:
            source, target = (gid.removeprefix("::ffff:") if "." in gid else gid for gid in (source, target))
            return Packet(source, target, traffic_class, roce=_transport(rest))
        while protocol in _IPV6_OPTIONS and len(rest) >= 8:
            protocol, rest = rest[0], rest[8 + 8 * rest[1] :]
    else:
        return None
    if protocol not in (TCP, UDP) or len(rest) < 4:
        return Packet(source, target, traffic_class)
    src_port, dst_port = _PORTS.unpack_from(rest)
    datagram = rest[8:] if protocol == UDP else None
    roce = _transport(datagram) if datagram and dst_port == ROCE_PORT else None
    return Packet(source, target, traffic_class, src_port, dst_port, datagram, roce)
