"""Neighbours as lldpd and Arista EOS list them."""

import re
from collections.abc import Iterator
from typing import Any

from fabriclens.formats.cabling.neighbours import Neighbour, neighbour_links
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed


def _listed(value: Any) -> list[Any]:
    """`-f json` turns a list of one into its element; `-f json0` does not."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _first(node: dict[str, Any], key: str) -> Any:
    return next(iter(_listed(node.get(key))), {})


def _text(node: dict[str, Any], key: str) -> str:
    value = _first(node, key)
    return str(value.get("value", "") if isinstance(value, dict) else value)


def _named(node: dict[str, Any], telltale: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """`-f json` makes a name the key of its object, and leaves that level out where there is no name."""
    if telltale in node or "name" in node:
        yield _text(node, "name"), node
    else:
        yield from node.items()


def lldpd_neighbours(document: dict[str, Any]) -> list[Neighbour]:
    neighbours = []
    for entry in _listed(_first(document, "lldp").get("interface")):
        for local, interface in _named(entry, "chassis"):
            system, chassis = next(_named(_first(interface, "chassis"), "id"), ("", {}))
            port = _first(interface, "port")
            identifier = (_text(port, "id"), _first(port, "id").get("type", ""))
            neighbours.append(
                Neighbour(local, system, _text(chassis, "id"), *identifier, _text(port, "descr"))
            )
    return neighbours


def _eos_neighbours(document: dict[str, Any]) -> Iterator[Neighbour]:
    listed = document["lldpNeighbors"]
    if isinstance(listed, list):
        for row in listed:
            yield Neighbour(row["port"], row["neighborDevice"], port_id=row["neighborPort"])
        return
    for local, heard in listed.items():
        for row in heard["lldpNeighborInfo"]:
            port = row.get("neighborInterfaceInfo", {})
            far = (port.get(f"interface{field}", "") for field in ("Id", "IdType", "Description"))
            yield Neighbour(local, row.get("systemName", ""), row.get("chassisId", ""), *far)


def is_json(document: object) -> bool:
    return isinstance(document, dict) and ("lldp" in document or "lldpNeighbors" in document)


def read_json(document: dict[str, Any], origin: Origin) -> Parsed:
    neighbours = lldpd_neighbours(document) if "lldp" in document else list(_eos_neighbours(document))
    own = _first(_first(document.get("lldp_loc_chassis") or {}, "local-chassis"), "chassis")
    return _parsed(neighbours, origin, next(_named(own, "id"), ("", {}))[0])


def is_text(head: str) -> bool:
    return bool(re.search(r"^\s*Interface: +\S+, via: ", head, re.MULTILINE))


def read_text(text: str, origin: Origin) -> Parsed:
    neighbours = []
    for block in re.split(r"^\s*Interface: +", text, flags=re.MULTILINE)[1:]:
        fields = dict(re.findall(r"^\s*(\w+):[ \t]+(\S.*?)\s*$", block, re.MULTILINE))
        kind, _, identifier = fields.get("PortID", "").partition(" ")
        system, chassis = fields.get("SysName", ""), fields.get("ChassisID", "").partition(" ")[2]
        local = block.partition(",")[0]
        neighbours.append(Neighbour(local, system, chassis, identifier, kind, fields.get("PortDescr", "")))
    return _parsed(neighbours, origin)


def _parsed(neighbours: list[Neighbour], origin: Origin, own_name: str = "") -> Parsed:
    links = [
        link | {"observed": origin.time} for link in neighbour_links(origin.device(own_name), neighbours)
    ]
    parsed = Parsed("lldp", {"links": links}, {"neighbours": [n._asdict() for n in neighbours]})
    if origin.host == UNKNOWN_HOST and not own_name:
        parsed.notes.append(
            "A list of neighbours is taken to be of the device it is named for; else give --host."
        )
    return parsed
