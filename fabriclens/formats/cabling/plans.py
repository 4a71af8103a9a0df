"""The cabling as it is meant to be: a cable list in CSV, or PTM's topology.dot."""

import csv
import io
import itertools
import re
from collections import Counter
from typing import NamedTuple

from fabriclens.formats.csv_header import possible_headers
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model import units
from fabriclens.model.errors import BadInputError
from fabriclens.model.records import Record

_MAX_HEADER_LENGTH = 2000
_DEVICE_WORDS = frozenset({"device", "host", "hostname", "switch", "node", "system", "server"})
_PORT_WORDS = frozenset({"port", "interface", "intf", "iface", "termination", "nic"})
_OTHER_WORDS = frozenset(
    {"type", "rack", "site", "location", "model", "role", "description", "ip", "mac", "id"}
)
_FAR_WORDS = frozenset({"b", "z", "2", "peer", "remote", "dest", "destination", "dst", "target", "to", "far"})
_SPEED = re.compile(r"(\d+(?:[.,]\d+)?(?:e[+-]?\d{1,2})?) ?([gmkt]?)(?:b|bps|b/s|bit/s|be)?", re.IGNORECASE)
_IN_GBPS = {"k": 1e-6, "m": 1e-3, "g": 1, "t": 1e3}

_DOT_START = re.compile(r"^\s*(?:strict\s+)?(?:di)?graph\b[^{=;]{0,200}\{", re.MULTILINE | re.IGNORECASE)
_DOT_TOKEN = re.compile(
    r'"((?:[^"\\]|\\.)*)"|(--|->|[:\[\]])|(?:#|//)[^\n]*|/\*.*?\*/|((?:[\w.]|-(?![->])|/(?![/*]))+)',
    re.DOTALL,
)


class _Header(NamedTuple):
    line: int
    delimiter: str
    devices: list[int]
    ports: list[int]
    speed: int | None
    speed_unit: str


def _header_of(cells: list[str], line: int, delimiter: str) -> _Header:
    """By the words in the titles. Of two alike, the far end's is marked, or comes second."""
    titles = [set(re.findall(r"[a-z]+|\d", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", c).lower())) for c in cells]
    devices, ports, speed = [], [], None
    for column in sorted(range(len(titles)), key=lambda column: bool(titles[column] & _FAR_WORDS)):
        words = titles[column]
        if words & {"speed", "gbps", "mbps", "kbps"}:
            speed = column if speed is None else speed
        elif words & _OTHER_WORDS or len(words) > 4:
            continue
        elif words & _PORT_WORDS or {"side", "name"} <= words - _DEVICE_WORDS == words:
            ports.append(column)
        elif words & _DEVICE_WORDS:
            devices.append(column)
    unit = next((u[0] for u in ("mbps", "kbps") if speed is not None and u in titles[speed]), "")
    return _Header(line, delimiter, devices, ports, speed, unit)


def _find_header(head: str) -> _Header | None:
    lines = (line[:_MAX_HEADER_LENGTH] for line in head.splitlines())
    found = possible_headers(lines, "the cable list")
    candidates = (_header_of(cells, number, delimiter) for number, _, delimiter, cells in found)
    return next((h for h in candidates if h.devices and h.ports and len(h.devices) + len(h.ports) >= 3), None)


def is_cable_list(head: str) -> bool:
    return _find_header(head) is not None


def _gbps(text: str, unit: str) -> float | None:
    if not (found := _SPEED.fullmatch(text)):
        return None
    number = float(re.sub(r",(?=\d{3}$)", "", found[1]).replace(",", "."))
    # A bare number this large is in Mb/s.
    return number * _IN_GBPS[found[2].lower() or unit or ("m" if number >= 10_000 else "g")] or None


def read_cable_list(text: str, origin: Origin) -> Parsed:
    header = _find_header(text[: 1 << 16])
    if not header or (len(header.devices), len(header.ports)) != (2, 2):
        raise BadInputError(
            "a cable list needs two columns of devices and two of ports, such as device, port, peer_device "
            "and peer_port"
            + (f"; row {header.line} has {len(header.devices)} and {len(header.ports)}" if header else "")
        )
    body = io.StringIO("\n".join(text.splitlines()[header.line :]))
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    end_columns = [column for side in zip(header.devices, header.ports, strict=True) for column in side]
    cables, odd_rows = [], []
    try:
        for row in reader:
            cells = dict(enumerate(cell.strip() for cell in row))
            ends = [cells.get(column, "") for column in end_columns]
            speed = "" if header.speed is None else cells.get(header.speed, "")
            if all(ends):
                cables.append((ends, _gbps(speed, header.speed_unit)))
            if any(cells.values()) and not (all(ends) and (not speed or cables[-1][1])):
                odd_rows.append(str(header.line + reader.line_num))
    except csv.Error as error:
        raise BadInputError(f"row {header.line + reader.line_num}: {error}") from None
    parsed = _planned("cable-list", cables, origin, len(odd_rows))
    if odd_rows:
        parsed.notes.append(
            f"A device or a port is missing, or the speed unclear, in row {units.listing(odd_rows)}."
        )
    return parsed


def is_dot(head: str) -> bool:
    return bool(_DOT_START.search(head)) and ("--" in head or "->" in head)


def read_dot(text: str, origin: Origin) -> Parsed:
    """Not with pydot, which needs several seconds for a thousand cables."""
    tokens: list[tuple[str, str]] = []
    in_attributes = False
    for quoted, mark, bare in _DOT_TOKEN.findall(text):
        if mark in ("[", "]"):
            in_attributes = mark == "["
        elif not in_attributes and (quoted or mark or bare):
            tokens.append(("-" if len(mark) == 2 else mark or "n", (quoted or bare).replace('\\"', '"')))
    shape = "".join(kind for kind, _ in tokens)
    cables: list[tuple[list[str], float | None]] = []
    for edge in re.finditer(r"(?<!:)(?=(n(?::n)?)-(n(?::n)?))", shape):
        ends = [[name for kind, name in tokens[slice(*edge.span(side))] if kind == "n"] for side in (1, 2)]
        # Some write an end as one string.
        names = list(itertools.chain(*(end if len(end) == 2 else end[0].split(":", 1) for end in ends)))
        if len(names) == 4 and all(names):
            cables.append((names, None))
    return _planned("ptm-dot", cables, origin, shape.count("-") - len(cables))


def _planned(name: str, cables: list[tuple[list[str], float | None]], origin: Origin, skipped: int) -> Parsed:
    # A list may give each cable from both ends.
    unique = {tuple(sorted([(a, b), (c, d)])): gbps for (a, b, c, d), gbps in cables}
    links: list[Record] = [
        {"device": a[0], "port": a[1], "peer_device": b[0], "peer_port": b[1], "gbps": gbps}
        | {"planned": 1, "observed": origin.time}
        for (a, b), gbps in unique.items()
    ]
    parsed = Parsed(name, {"links": links}, {"links": len(links)}, skipped)
    uses = Counter(end for cable in unique for end in cable)
    if twice := [" ".join(end) for end, count in uses.items() if count > 1]:
        parsed.notes.append(f"The plan puts more than one cable on {units.listing(twice)}.")
    return parsed
