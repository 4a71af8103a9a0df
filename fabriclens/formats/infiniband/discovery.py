"""`ibnetdiscover` in both its forms, and `iblinkinfo`."""

import re

from fabriclens.formats.infiniband.subnet import ADAPTER_ENDING, End, Node, Subnet, link_gbps
from fabriclens.formats.infiniband.unanswered import unanswered_notes
from fabriclens.formats.parsed import Origin, Parsed, observed_at
from fabriclens.formats.timestamps import any_stamp
from fabriclens.model import units

_NODE = re.compile(r'(Switch|Ca|Hca|Rt)\s+\d+\s+"[SHR]-([0-9a-f]{16})"\s*#\s*"(.*)"')
_PORT = re.compile(
    r'\[(\d{1,3})\](?:\[ext \d+\])?\s*(?:\(([0-9a-f]{1,16})\))?\s*"[SHR]-([0-9a-f]{16})"\[(\d{1,3})\]'
    r'[^#]*#[^"]*"(.*)" lid (\d{1,5}) +(\S+?)x(\S+)'
)
_LISTED_END = r"(CA|SW|RT) +\d+ +(\d{1,3}) 0x([0-9a-f]{16})"
_LISTED = re.compile(rf"{_LISTED_END} +(\S+?)x +(\S+)(?:.*? - {_LISTED_END} +\( '(.*)' - '(.*)' \)| +'(.*)')")
_LINK_HEAD = re.compile(r"(?:Switch: 0x([0-9a-f]{16})|CA:) (.*):$")
_LINK = re.compile(
    r'(?:0x([0-9a-f]{16}) +)?(?:"(.*?)" +)?(\d+) +(\d{1,3})\[[ \d]*\] ==\((.*?)\)==> *'
    r"(?:(?:0x[0-9a-f]{16} +)?(\d+) +(\d{1,3})\[(?:[ \d]*\] \"(.*)\")?)?"
)
# What a switch with no management calls itself.
_SWITCH_CHIP = re.compile(r"(?:Infiniscale|SwitchX|SwitchIB|Quantum)\S* .*Mellanox")
_SIGNALLING = {2: "SDR", 5: "DDR", 10: "QDR", 14: "FDR", 25: "EDR", 53: "HDR", 106: "NDR", 212: "XDR"}


def _any_line(pattern: re.Pattern[str], head: str) -> bool:
    return any(pattern.match(line.strip()) for line in head.splitlines())


def is_discovery(head: str) -> bool:
    # With -v, a large fabric's progress lines fill the head.
    return _any_line(_NODE, head) or _any_line(_LISTED, head) or head.startswith("DR path slid")


def is_link_info(head: str) -> bool:
    return "==>" in head and "Errors for" not in head and _any_line(_LINK, head)


def _guid(digits: str) -> str:
    return f"0x{digits:0>16}"


def parse_discovery(text: str) -> Subnet:
    subnet, chip = Subnet(), 0
    node: Node | None = None
    peers: dict[str, Node] = {}
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            if not node or not (port := _PORT.match(line)):
                subnet.skipped += 1
                continue
            peer = _guid(port[3])
            subnet.connect(End(node.guid, int(port[1])), End(peer, int(port[4])), link_gbps(port[7], port[8]))
            subnet.lids[End(peer, int(port[4]))] = int(port[6])
            peers.setdefault(peer, Node(peer, f'"S-{port[3]}"' in line, port[5]))
            if port[2]:
                node.port_guids[int(port[1])] = _guid(port[2])
        elif head := _NODE.match(line):
            node = subnet.nodes[_guid(head[2])] = Node(_guid(head[2]), head[1] == "Switch", head[3], chip)
        elif device_id := re.fullmatch(r"devid=0x([0-9a-f]+)", line):
            node, chip = None, int(device_id[1], 16)
        elif listed := _LISTED.match(line):
            _add_listed(subnet, listed)
        elif line.startswith(("Switch", "Ca", "CA ", "SW ")):
            node, subnet.skipped = None, subnet.skipped + 1
    # A file that was cut short still names the far ends.
    subnet.nodes = peers | subnet.nodes
    return subnet


def _add_listed(subnet: Subnet, row: re.Match[str]) -> None:
    """The -p form knows an adapter only by its port's GUID."""
    ends = []
    for kind, port, digits, description in (
        (*row.group(1, 2, 3), row[9] or row[11] or ""),
        *([row.group(6, 7, 8, 10)] if row[6] else []),
    ):
        node = subnet.nodes.setdefault(_guid(digits), Node(_guid(digits), kind == "SW", description))
        node.port_guids[int(port)] = node.guid
        ends.append(End(node.guid, int(port)))
    if len(ends) == 2:
        subnet.connect(ends[0], ends[1], link_gbps(row[4], row[5]))
    else:
        subnet.uncabled_ports += 1


def _join_ports_of_adapters(subnet: Subnet) -> None:
    """Two port GUIDs in a row, with one description and ports 1 and 2, are one adapter."""
    first_of = {}
    for guid, node in list(subnet.nodes.items()):
        is_adapter = node.port_guids and not node.is_switch and guid.startswith("0x")
        before = subnet.nodes.get(f"0x{int(guid, 16) - 1:016x}") if is_adapter else None
        if (
            before
            and before.description == node.description
            and (before.port_guids.get(1), node.port_guids) == (before.guid, {2: guid})
        ):
            before.port_guids[2], first_of[End(guid, 2)] = guid, End(before.guid, 2)
            del subnet.nodes[guid]
    subnet.cables = {(first_of.get(a, a), first_of.get(b, b)): gbps for (a, b), gbps in subnet.cables.items()}


def _unlisted(lid: str, description: str, guid: str | None = None) -> Node | None:
    """In filtered output, an end may be known only by what the other end's line says of it."""
    is_switch = description.startswith("MF0;") or bool(guid and _SWITCH_CHIP.match(description))
    node = Node(guid or f"lid{lid}", is_switch, description)
    return node if is_switch or node.is_internal or ADAPTER_ENDING.search(description) else None


def _far_guid(line: str) -> str | None:
    """Only -l prints it."""
    return found[1] if (found := re.search(r"==> *(0x[0-9a-f]{16})", line)) else None


def parse_link_info(text: str) -> Subnet:
    subnet, switch, description = Subnet(), None, ""
    by_lid: dict[str, str] = {}
    rows, lines = [], list(map(str.strip, text.splitlines()))
    called = {row[6]: row[8] or "" for line in lines if (row := _LINK.match(line)) and row[6]}
    for line in lines:
        if head := _LINK_HEAD.match(line):
            switch, description = head[1], head[2]
        elif (row := _LINK.match(line)) and (row[1] or switch or _unlisted(row[3], called.get(row[3], ""))):
            guid, port = _guid(digits) if (digits := row[1] or switch) else f"lid{row[3]}", int(row[4])
            named = row[2] or description or called.get(row[3], "")
            node = subnet.nodes.setdefault(guid, Node(guid, not row[1], named))
            node.port_guids[port], by_lid[row[3]] = guid, guid
            # With -l, only its many ports under one GUID tell a switch.
            node.is_switch |= len(node.port_guids) > 1
            if row[6]:
                rows.append((End(guid, port), row))
            else:
                subnet.uncabled_ports += 1
        else:
            subnet.skipped += "==" in line
    for end, row in rows:
        rate = re.search(r"(\d+)X +(\d+)", row[5])
        speed = "FDR10" if "FDR10" in row[5] else rate and _SIGNALLING.get(int(rate[2]))
        if row[6] not in by_lid and (peer := _unlisted(row[6], row[8] or "", _far_guid(row[0]))):
            subnet.nodes[peer.guid], by_lid[row[6]] = peer, peer.guid
        if row[6] in by_lid:
            gbps = link_gbps(rate[1], speed or "") if rate else None
            subnet.connect(end, End(by_lid[row[6]], int(row[7])), gbps)
        else:
            subnet.skipped += 1
    return subnet


def read_discovery(text: str, origin: Origin) -> Parsed:
    return _dated("ibnetdiscover", parse_discovery(text), text, origin)


def read_link_info(text: str, origin: Origin) -> Parsed:
    return _dated("iblinkinfo", parse_link_info(text), text, origin)


def _dated(name: str, subnet: Subnet, text: str, origin: Origin) -> Parsed:
    _join_ports_of_adapters(subnet)
    dated = re.search(r"generated on (.*)", text[:1000])
    parsed = described(name, subnet, (dated and any_stamp(dated[1], origin.zone, origin.time)) or origin.time)
    parsed.notes += unanswered_notes(text)
    return parsed


def described(name: str, subnet: Subnet, observed: float) -> Parsed:
    records = {kind: observed_at(observed, rows) for kind, rows in subnet.records().items()}
    parsed = Parsed(name, records, dict(subnet.census()), subnet.skipped)
    if unnamed := parsed.details["unnamed_adapters"]:
        parsed.notes.append(
            f"The description of {units.count(unnamed, 'adapter')} names no one host. "
            "They go by their GUIDs until an agent there reports them."
        )
    return parsed
