"""Neighbours as lldpd and Arista EOS list them."""

import re
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from fabriclens.formats.cabling.neighbours import Neighbour, neighbour_links
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed, observed_at
from fabriclens.formats.shapes import JsonObject, at, checked

T = TypeVar("T")
TEXT_HEAD = re.compile(r"^\s*Interface: +\S+, via: ", re.MULTILINE)


def _listed(value: object) -> list[Any]:
    """`-f json` turns a list of one into its element; `-f json0` does not."""
    return value if isinstance(value, list) else [value]


def _first(value: object) -> object:
    return next(iter(_listed(value)), {})


def _text(value: object) -> object:
    first = _first(value)
    return first.get("value", "") if isinstance(first, dict) else first


def _named(own_key: str, value: object) -> list[object]:
    """`-f json` makes a name the key of its object, and leaves that level out where there is no name."""
    nodes: list[object] = []
    for node in _listed(value):
        if isinstance(node, dict) and not {own_key, "name"} & node.keys():
            nodes += [own | {"name": name} if isinstance(own, dict) else own for name, own in node.items()]
        else:
            nodes.append(node)
    return nodes


_One = Annotated[T, BeforeValidator(_first)]
_Text = Annotated[str, BeforeValidator(_text)]


class _Chassis(JsonObject):
    name: _Text = ""
    id: _Text = ""


class _Port(JsonObject):
    id: _Text = ""
    id_kind: Annotated[str, at("id.type", "id.0.type")] = ""
    descr: _Text = ""


class _System(JsonObject):
    """A neighbour, under the name of the interface that hears it; or the device itself."""

    name: _Text = ""
    chassis: Annotated[_One[_Chassis], BeforeValidator(partial(_named, "id"))] = Field(
        default_factory=_Chassis
    )
    port: _One[_Port] = Field(default_factory=_Port)


class _Interfaces(JsonObject):
    interface: Annotated[tuple[_System, ...], BeforeValidator(partial(_named, "chassis"))] = ()


class _Lldpd(JsonObject):
    lldp: _One[_Interfaces] = Field(default_factory=_Interfaces)
    own: Annotated[_One[_System], at("lldp_loc_chassis.local-chassis")] = Field(default_factory=_System)


class _EosBrief(JsonObject):
    port: str
    system: Annotated[str, at("neighborDevice")]
    port_id: Annotated[str, at("neighborPort")]


class _EosDetail(JsonObject):
    system: Annotated[str, at("systemName")] = ""
    chassis: Annotated[str, at("chassisId")] = ""
    port_id: Annotated[str, at("neighborInterfaceInfo.interfaceId")] = ""
    port_id_kind: Annotated[str, at("neighborInterfaceInfo.interfaceIdType")] = ""
    description: Annotated[str, at("neighborInterfaceInfo.interfaceDescription")] = ""


class _EosPort(JsonObject):
    neighbours: Annotated[list[_EosDetail], at("lldpNeighborInfo")]


def parse_lldpd(document: object) -> tuple[list[Neighbour], str]:
    """The neighbours, and the device's own name if it is given."""
    listing = checked(_Lldpd, document, "lldpd's neighbours")
    neighbours = [
        Neighbour(it.name, it.chassis.name, it.chassis.id, it.port.id, it.port.id_kind, it.port.descr)
        for it in listing.lldp.interface
    ]
    return neighbours, listing.own.chassis.name


def _eos_neighbours(listed: object) -> list[Neighbour]:
    where = ("EOS's neighbours", "lldpNeighbors")
    if isinstance(listed, list):
        rows = checked(list[_EosBrief], listed, *where)
        return [Neighbour(row.port, row.system, port_id=row.port_id) for row in rows]
    ports = checked(dict[str, _EosPort], listed, *where)
    return [Neighbour(local, **dict(row)) for local, port in ports.items() for row in port.neighbours]


def is_json(document: object) -> bool:
    return isinstance(document, dict) and ("lldp" in document or "lldpNeighbors" in document)


def read_json(document: dict[str, Any], origin: Origin) -> Parsed:
    if "lldp" not in document:
        return _parsed(_eos_neighbours(document["lldpNeighbors"]), origin)
    neighbours, own_name = parse_lldpd(document)
    return _parsed(neighbours, origin, own_name)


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
    links = observed_at(origin.time, neighbour_links(origin.device(own_name), neighbours))
    parsed = Parsed("lldp", {"links": links}, {"neighbours": [n._asdict() for n in neighbours]})
    if origin.host == UNKNOWN_HOST and not own_name:
        parsed.notes.append(
            "A list of neighbours is taken to be of the device it is named for; else give --host."
        )
    return parsed
