"""sFlow datagrams of our own making, around frames of scapy's."""

import socket
import struct

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

NOT_AVAILABLE = 2**32 - 1


def ether(**fields):
    return Ether(**{"src": "02:00:00:00:00:01", "dst": "02:00:00:00:00:02"} | fields)


def roce(source="10.0.0.1", target="10.0.0.2", tos=0, **header):
    return (
        ether()
        / IP(src=source, dst=target, tos=tos)
        / UDP(sport=49152, dport=4791)
        / BTH(**{"dqpn": 17} | header)
    )


def words(*numbers):
    return struct.pack(f">{len(numbers)}I", *numbers)


def tagged(tag, body):
    body += bytes(-len(body) % 4)
    return words(tag, len(body)) + body


def header_record(frame, length):
    return tagged(1, words(1, length, 4, len(bytes(frame))) + bytes(frame))


def flow_sample(frame, into=1, out=2, rate=1000, length=4200, expanded=False):
    head = (1, 0, into, rate, 0, 0, 0, into, 0, out) if expanded else (1, into, rate, 0, 0, into, out)
    return tagged(
        3 if expanded else 1, words(*head, 2) + tagged(9999, b"other") + header_record(frame, length)
    )


def counter_sample(sequence, sent, index=1, pauses=0, name=b"", pfc=None):
    generic = struct.pack(
        ">IIQIIQ6IQ6I", index, 6, 400 * 10**9, 1, 3, 0, *[NOT_AVAILABLE] * 6, sent, *[0] * 6
    )
    records = [
        tagged(11, words(*pfc or (pauses, NOT_AVAILABLE, 1000 * pauses, pauses, 0))),
        tagged(1, generic),
    ]
    records += [tagged(1005, words(len(name)) + name)] * bool(name)
    return tagged(2, words(sequence, index, len(records)) + b"".join(records))


def drop_sample(frame, reason=259, trap=()):
    """`trap` is a group and a name."""
    records = [header_record(frame, 64)]
    records += [tagged(1041, b"".join(words(len(s)) + s + bytes(-len(s) % 4) for s in trap))] * bool(trap)
    return tagged(5, words(1, 0, 1, 0, 1, 2, reason, len(records)) + b"".join(records))


def datagram(*samples, agent="10.9.0.1", uptime_ms=10**6):
    return words(5, 1) + socket.inet_aton(agent) + words(0, 1, uptime_ms, len(samples)) + b"".join(samples)
