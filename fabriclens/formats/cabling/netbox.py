"""Interfaces of NetBox's REST API, from 3.3. NetBox has traced each through its patch panels already."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fabriclens.formats.cabling.cables import Cable, End, planned
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.shapes import JsonObject, Whole, checked
from fabriclens.model import units

_KBPS_PER_GBPS = 1e6
_INTERFACE = "dcim.interface"
_PANEL_PORTS = ("dcim.frontport", "dcim.rearport")


class _Device(JsonObject):
    name: str = ""


class _Port(JsonObject):
    device: _Device = _Device()
    name: str = ""

    @property
    def end(self) -> End:
        return End(self.device.name, self.name)


class Interface(_Port):
    id: Whole
    speed: Whole | None = None
    """Its `type` is only what the cage can take."""
    enabled: bool = True
    mgmt_only: bool = False
    link_peers_type: str = ""
    connected_endpoints: tuple[_Port, ...] = ()
    connected_endpoints_type: str = ""
    connected_endpoints_reachable: bool = False
    """False unless every cable on the way has the status "connected"."""


class Page(JsonObject):
    results: list[Interface]
    next: str = ""


def is_page(document: object) -> bool:
    rows = document.get("results") if isinstance(document, dict) else None
    return isinstance(rows, list) and any(isinstance(r, dict) and "connected_endpoints" in r for r in rows)


def parse_page(document: object) -> Page:
    return checked(Page, document, "NetBox's interfaces")


def read_page(document: object, origin: Origin) -> Parsed:
    page = parse_page(document)
    parsed = read_interfaces(page.results, origin)
    if page.next:
        parsed.notes.append("This is one page of NetBox's reply, and more follow.")
    return parsed


def read_interfaces(interfaces: Sequence[Interface], origin: Origin) -> Parsed:
    traced = [it for it in interfaces if it.connected_endpoints_type == _INTERFACE]
    connected = [it for it in traced if it.connected_endpoints_reachable]
    # Such a port reports no neighbour, so its cable would count as missing.
    unused = {it.end for it in interfaces if it.mgmt_only or not it.enabled}
    speeds = {it.end: it.speed / _KBPS_PER_GBPS for it in interfaces if it.speed}
    # Of a breakout, each leg lists only the trunk, and the filters may leave out either.
    peers: dict[End, set[End]] = defaultdict(set)
    unnamed = set()
    for near, far in ((it.end, port.end) for it in connected for port in it.connected_endpoints):
        if not (near.device and far.device):
            unnamed.add(str(max(near, far)))
        elif unused.isdisjoint((near, far)):
            peers[near].add(far)
            peers[far].add(near)
    cables = []
    for sides in dict.fromkeys(_sides(end, peers) for end in peers):
        # A trunk's speed is that of all its legs.
        legs = (end for side in sides if len(side) == max(map(len, sides)) for end in side)
        cables.append(Cable(*sides, min((speeds[end] for end in legs if end in speeds), default=None)))
    parsed = planned("netbox", cables, origin)
    parsed.details["interfaces_not_connected"] = len(traced) - len(connected)
    ending = (it for it in interfaces if it.link_peers_type in _PANEL_PORTS and not it.connected_endpoints)
    if lost := [str(it.end) for it in ending if it.end not in unused]:
        parsed.notes.append(f"In NetBox, the path from {units.listing(lost)} ends in a patch panel.")
    if unnamed:
        parsed.notes.append(f"In NetBox, the device on {units.listing(sorted(unnamed))} has no name.")
    return parsed


def _sides(end: End, peers: Mapping[End, set[End]]) -> tuple[tuple[End, ...], tuple[End, ...]]:
    """Of the cable on this port, the same from each of its ends."""
    near = {port for far in peers[end] for port in peers[far]}
    one, other = sorted((tuple(sorted(near)), tuple(sorted({far for port in near for far in peers[port]}))))
    return one, other
