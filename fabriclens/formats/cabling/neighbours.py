"""LLDP neighbours of any source, as cables."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fabriclens.model.names import mac_name
from fabriclens.model.records import Record

# The subtypes of a port's id, by their numbers on the wire.
PORT_ID_KINDS = {1: "alias", 3: "mac", 5: "name", 7: "local"}
CUT_ID_BYTES = 16  # some agents cut a port's id here


class Neighbour(NamedTuple):
    local_port: str
    system: str = ""
    chassis: str = ""
    port_id: str = ""
    port_id_kind: str = ""
    """In any source's wording, such as ifname, INTERFACE_NAME or macAddress."""
    description: str = ""

    @property
    def device(self) -> str:
        return self.system.strip() or mac_name(self.chassis) or self.chassis.strip()

    @property
    def port(self) -> str:
        """A MAC address stands for the port only where nothing reads like a name."""
        identifier, kind = self.port_id.strip(' "'), self.port_id_kind.lower()
        description = self.description.strip(' "').removesuffix(" Interface")
        described = description if " " not in description else ""
        if mac := mac_name(identifier):
            return described or mac
        cut = len(identifier) == CUT_ID_BYTES and description.startswith(identifier)
        named = "name" in kind or not (identifier.isdigit() or " " in identifier)
        return identifier if identifier and named and not cut else described or identifier


def neighbour_links(device: str, neighbours: Iterable[Neighbour]) -> list[Record]:
    by_port: dict[str, dict[str, Neighbour]] = defaultdict(dict)
    for neighbour in neighbours:
        if neighbour.local_port and neighbour.device and neighbour.port:
            by_port[neighbour.local_port][f"{neighbour.device} {neighbour.port}"] = neighbour
    links: list[Record] = []
    for port, peers in by_port.items():
        # A NIC's firmware may speak LLDP beside its host, with no name.
        named = [peer for peer in peers.values() if peer.system.strip()] or list(peers.values())
        # Several neighbours on one port are behind a switch that does not speak LLDP: that is no cable.
        if len(named) == 1:
            far = {"peer_device": named[0].device, "peer_port": named[0].port}
            links.append({"device": device, "port": port, **far, "discovered": 1})
    return links
