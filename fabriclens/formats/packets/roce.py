"""What a capture shows of each RoCE flow."""

from dataclasses import dataclass, field
from typing import Any

from fabriclens.formats.packets.frames import Packet, Transport

_ACK, _CNP = 0x11, 0x81
_WITH_LENGTH = frozenset({0x06, 0x0A, 0x0B, 0x0C})
# On a reliable connection. A response carries its request's number, of the other direction's sequence.
_REQUESTS = frozenset({*range(0x0D), 0x13, 0x14, 0x16, 0x17})
_NOT_READY, _NAK = 0x20, 0x60
_CONGESTION_EXPERIENCED = 3
_PSNS = 1 << 24


@dataclass
class RoceFlow:
    """One direction, to one queue pair. CNPs and NAKs tell of the data that goes the other way."""

    src_ip: str
    dst_ip: str
    dst_qp: int
    src_port: int | None
    dscp: int
    packets: int = 0
    bytes: int = 0
    cnps: int = 0
    acks: int = 0
    naks: int = 0
    receiver_not_ready: int = 0
    retransmissions: int = 0
    ecn_marked: int = 0
    requested_bytes: int = 0
    """The lengths that its writes and reads announce."""
    opcodes: dict[str, int] = field(default_factory=dict)
    last_psn: int | None = None

    def add(self, packet: Packet, header: Transport, length: int) -> None:
        self.packets, self.bytes = self.packets + 1, self.bytes + length
        opcode = f"{header.opcode:#04x}"
        self.opcodes[opcode] = self.opcodes.get(opcode, 0) + 1
        self.ecn_marked += packet.traffic_class & 3 == _CONGESTION_EXPERIENCED
        if header.opcode == _CNP:
            self.cnps += 1
        elif header.opcode == _ACK and header.rest:
            # The rest of an ACK's syndrome is credits.
            answer = header.rest[0] & 0x60
            self.acks += not answer
            self.naks += answer == _NAK
            self.receiver_not_ready += answer == _NOT_READY
        elif header.opcode in _REQUESTS:
            if self.last_psn is None or 0 < (header.psn - self.last_psn) % _PSNS < _PSNS // 2:
                self.last_psn = header.psn
                self.requested_bytes += int.from_bytes(header.rest[12:16]) * (header.opcode in _WITH_LENGTH)
            else:
                self.retransmissions += 1


class RoceFlows:
    def __init__(self) -> None:
        self._flows: dict[tuple[str, str, int], RoceFlow] = {}

    def add(self, packet: Packet, header: Transport, length: int) -> None:
        key = (packet.src_ip, packet.dst_ip, header.qp)
        if key not in self._flows:
            self._flows[key] = RoceFlow(*key, packet.src_port, packet.traffic_class >> 2)
        self._flows[key].add(packet, header, length)

    def described(self) -> list[dict[str, Any]]:
        return [vars(flow) for flow in self._flows.values()]
