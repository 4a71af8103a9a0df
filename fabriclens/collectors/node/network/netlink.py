"""What the kernel says of interfaces, queues, addresses, routes and sockets, as plain values."""

import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from pyroute2 import DiagSocket, IPRoute

_ROOT_QDISC = 0xFFFFFFFF
_MAIN_TABLE, _UNICAST, _GLOBAL_SCOPE = 254, 1, 0
_DEAD_NEXT_HOP = 0x1 | 0x10
_ESTABLISHED, _TCP_INFO = 1 << 1, 1 << 1
_FAMILIES = (socket.AF_INET, socket.AF_INET6)


@dataclass(frozen=True)
class Interface:
    name: str
    up: bool
    mac: str | None
    parent: int | None
    """Its bond, or the port that a VLAN runs on."""
    totals: dict[str, int]


@dataclass(frozen=True)
class Queue:
    drops: int
    gbps: float | None
    """The rate of a shaper, if there is one."""


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Netlink:
    """For one thread: pyroute2's sockets belong to the thread that opens them."""

    def __init__(self, ignored: Sequence[str]) -> None:
        self._ignored = ignored

    @cached_property
    def _route(self) -> Any:
        return IPRoute()

    @cached_property
    def _diag(self) -> Any:
        diag = DiagSocket()
        diag.bind()
        return diag

    def interfaces(self) -> dict[int, Interface]:
        links = (it for it in self._route.get_links() if not matches_any(it.get("ifname"), self._ignored))
        return {link["index"]: _interface(link) for link in links}

    def queues(self) -> dict[int, Queue]:
        queues = {}
        for qdisc in self._route.get_qdiscs():
            stats = qdisc.get(("TCA_STATS2", "TCA_STATS_QUEUE"))
            if qdisc["parent"] == _ROOT_QDISC and stats:
                gbps = _shaper_gbps(qdisc.get("TCA_OPTIONS")) if qdisc.get("TCA_KIND") == "tbf" else None
                queues[qdisc["index"]] = Queue(stats["drops"], gbps)
        return queues

    def addresses(self) -> list[tuple[int, str]]:
        listed = (address for address in self._route.get_addr() if address["scope"] == _GLOBAL_SCOPE)
        return [(it["index"], it.get("IFA_LOCAL") or it.get("IFA_ADDRESS")) for it in listed]

    def routes(self) -> Iterator[tuple[str, int]]:
        """(prefix, interface) for the routes in use: of several to one prefix, those of the lowest metric."""
        for family in _FAMILIES:
            best: dict[str, tuple[int, list[int]]] = {}
            for route in self._route.get_routes(family=family, table=_MAIN_TABLE):
                anywhere = "0.0.0.0" if family == socket.AF_INET else "::"
                prefix = f"{route.get('RTA_DST') or anywhere}/{route['dst_len']}"
                hops = route.get("RTA_MULTIPATH") or [{"oif": route.get("RTA_OIF"), "flags": route["flags"]}]
                alive = [hop["oif"] for hop in hops if hop["oif"] and not hop["flags"] & _DEAD_NEXT_HOP]
                metric = route.get("RTA_PRIORITY") or 0
                usable = alive and route["type"] == _UNICAST and not prefix.startswith("fe80:")
                if usable and (prefix not in best or metric < best[prefix][0]):
                    best[prefix] = (metric, alive)
            yield from ((prefix, index) for prefix, (_, indexes) in best.items() for index in indexes)

    def retransmits(self) -> dict[tuple[object, ...], int]:
        """Each TCP connection's total, keyed by its local address and then the rest of its identity."""
        totals: dict[tuple[object, ...], int] = {}
        for family in _FAMILIES:
            for flow in self._diag.get_sock_stats(family=family, states=_ESTABLISHED, extensions=_TCP_INFO):
                if info := flow.get_attr("INET_DIAG_INFO"):
                    local = flow["idiag_src"].removeprefix("::ffff:")
                    connection = (local, flow["idiag_sport"], flow["idiag_dport"], flow["idiag_cookie"])
                    totals[connection] = info["tcpi_total_retrans"]
        return totals


def _interface(link: Any) -> Interface:
    stats = link.get("IFLA_STATS64")
    totals = {name: stats[name] for name in ("tx_bytes", "rx_bytes", "tx_packets", "rx_packets")}
    # Not rx_dropped or rx_errors: they also count unknown protocols and overruns.
    totals["tx_discards"] = stats["tx_dropped"]
    totals["rx_discards"] = stats["rx_missed_errors"] + stats["rx_fifo_errors"]
    totals["rx_errors"] = stats["rx_crc_errors"] + stats["rx_frame_errors"]
    if (downs := link.get("IFLA_CARRIER_DOWN_COUNT")) is not None:
        totals["link_downs"] = downs
    parent = None
    if link.get(("IFLA_LINKINFO", "IFLA_INFO_SLAVE_KIND")) == "bond":
        parent = link.get("IFLA_MASTER")
    elif link.get(("IFLA_LINKINFO", "IFLA_INFO_KIND")) in ("vlan", "macvlan", "ipvlan"):
        parent = link.get("IFLA_LINK")
    up = link.get("IFLA_OPERSTATE") in ("UP", "UNKNOWN")
    return Interface(link.get("ifname"), up, link.get("IFLA_ADDRESS"), parent, totals)


def _shaper_gbps(options: Any) -> float | None:
    """From 34 Gb/s the rate no longer fits its field, and pyroute2 does not decode the wider one."""
    bytes_per_s = options.get("TCA_TBF_PARMS")["rate"]
    return bytes_per_s / 125e6 if bytes_per_s < 0xFFFFFFFF else None
