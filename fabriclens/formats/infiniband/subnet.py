"""An InfiniBand subnet: its nodes, their names, and its cables."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fabriclens.formats.rdma.names import nic_name
from fabriclens.model.names import guid_name, short_name
from fabriclens.model.records import Record, Records

# What a lane carries, in Gb/s; less than its signalling rate.
LANE_GBPS = {
    "SDR": 2,
    "DDR": 4,
    "QDR": 8,
    "FDR10": 10,
    "FDR": 14,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}
# Switch-IB, Switch-IB 2 and the Quantums, whose subnet manager routes adaptively by default.
_ADAPTIVE_CHIPS = frozenset({0xCB20, 0xCF08, 0xD2F0, 0xD2F2, 0xD2F4})
_FACTORY = re.compile(
    r"Mellanox Technologies|^(localhost\b|\(none\)|MT\d+ )|(QLogic|Intel) .*HCA|^$", re.IGNORECASE
)
_MANAGED = re.compile(r"MF0;(.+?):\w+((?:/\w+)*)/U(\d+)")
ADAPTER_ENDING = re.compile(r" (?:\w+_|HCA-)\d+\s*$")
_ADAPTER = re.compile(r"(\S+) +(\S+)")


class End(NamedTuple):
    guid: str
    """Of the node."""
    port: int


@dataclass
class Node:
    guid: str
    is_switch: bool
    description: str
    chip: int = 0
    port_guids: dict[int, str] = field(default_factory=dict)

    @property
    def is_internal(self) -> bool:
        """A switch's own SHARP engine."""
        return not self.is_switch and "Aggregation Node" in self.description


def switch_name(description: str) -> str | None:
    description = description.strip()
    if managed := _MANAGED.fullmatch(description):
        return managed[1] + managed[2] + ("" if managed[3] == "1" else f"/U{managed[3]}")
    return None if _FACTORY.search(description) else description


def adapter_name(description: str) -> tuple[str, str] | None:
    """Its host and itself. HCA-2 need not be mlx5_1; only the port's GUID ties the two."""
    description = description.strip()
    if _FACTORY.search(description):
        return None
    found = _ADAPTER.fullmatch(description)
    if found:
        return short_name(found[1]), found[2]
    return None if " " in description else (short_name(description), "HCA")


def link_gbps(width: str, speed: str) -> float | None:
    return int(width) * LANE_GBPS[speed] if width.isdigit() and speed in LANE_GBPS else None


@dataclass
class Subnet:
    nodes: dict[str, Node] = field(default_factory=dict)
    cables: dict[tuple[End, End], float | None] = field(default_factory=dict)
    """With their speeds."""
    lids: dict[End, int] = field(default_factory=dict)
    uncabled_ports: int = 0
    skipped: int = 0

    def connect(self, one: End, other: End, gbps: float | None) -> None:
        self.cables[min(one, other), max(one, other)] = gbps

    @cached_property
    def _names(self) -> dict[str, tuple[str, str | None]]:
        """A node whose description is the factory's, or also another's, goes by its GUID."""
        wanted: dict[str, tuple[str, str | None]] = {}
        for guid, node in self.nodes.items():
            if not node.is_switch and (adapter := adapter_name(node.description)):
                wanted[guid] = adapter
            elif node.is_switch and (switch := switch_name(node.description)):
                wanted[guid] = (switch, None)
        uses = Counter(wanted.values())
        return {guid: name for guid, name in wanted.items() if uses[name] == 1}

    def device(self, guid: str) -> str:
        return self._names.get(guid, (guid,))[0]

    def place(self, end: End) -> tuple[str, str]:
        device, adapter = self._names.get(end.guid, (end.guid, None))
        return device, nic_name(adapter, end.port) if adapter else str(end.port)

    def is_internal(self, cable: tuple[End, End]) -> bool:
        return any(end.guid in self.nodes and self.nodes[end.guid].is_internal for end in cable)

    def records(self) -> Records:
        devices: dict[str, Record] = {}
        ports: list[Record] = []
        for guid, node in self.nodes.items():
            name = self.device(guid)
            if node.is_switch:
                balancing = "adaptive" if node.chip in _ADAPTIVE_CHIPS else None
                devices[name] = {
                    "device": name,
                    "role": "switch",
                    "guid": guid_name(guid),
                    "load_balancing": balancing,
                }
            elif not node.is_internal:
                devices[name] = {"device": name, "role": "host"}
                ports += [
                    {"device": name, "port": self.place(End(guid, number))[1], "guid": port_guid}
                    for number, port_guid in node.port_guids.items()
                ]
        links: list[Record] = []
        for cable, gbps in self.cables.items():
            (device, port), (peer, peer_port) = map(self.place, cable)
            links.append(
                {"device": device, "port": port, "peer_device": peer, "peer_port": peer_port, "gbps": gbps}
                | {"discovered": 1, "medium": "internal" if self.is_internal(cable) else None}
            )
        return {"devices": list(devices.values()), "ports": ports, "links": links}

    def census(self) -> dict[str, int]:
        adapters = [node for node in self.nodes.values() if not node.is_switch]
        return {
            "switches": len(self.nodes) - len(adapters),
            "adapters": len(adapters),
            "aggregation_nodes": sum(node.is_internal for node in adapters),
            "unnamed_adapters": sum(not n.is_internal and n.guid not in self._names for n in adapters),
            "links": len(self.cables),
            "uncabled_ports": self.uncabled_ports,
        }
