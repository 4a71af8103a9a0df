"""The cabling as it is meant to be: a cable list in CSV, or PTM's topology.dot."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fabriclens.formats.cabling import netbox_export
from fabriclens.formats.cabling.cables import Cable, End, planned
from fabriclens.formats.cabling.patch_panels import panels_by_name, through_panels
from fabriclens.formats.csv_header import possible_headers
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model import units
from fabriclens.model.errors import BadInputError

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
    titles: list[str]

    @property
    def is_netbox_export(self) -> bool:
        return netbox_export.EXPORT_TITLES.issubset(self.titles)

    @property
    def is_of_cables(self) -> bool:
        columns = len(self.devices), len(self.ports)
        return self.is_netbox_export or (all(columns) and sum(columns) >= 3)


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
    return _Header(line, delimiter, devices, ports, speed, unit, [cell.strip().lower() for cell in cells])


def _find_header(head: str) -> _Header | None:
    lines = (line[:_MAX_HEADER_LENGTH] for line in head.splitlines())
    found = possible_headers(lines, "the cable list")
    candidates = (_header_of(cells, number, delimiter) for number, _, delimiter, cells in found)
    return next((header for header in candidates if header.is_of_cables), None)


def is_cable_list(head: str) -> bool:
    return _find_header(head) is not None


def _gbps(text: str, unit: str) -> float | None:
    if not (found := _SPEED.fullmatch(text)):
        return None
    number = float(re.sub(r",(?=\d{3}$)", "", found[1]).replace(",", "."))
    # A bare number this large is in Mb/s.
    return number * _IN_GBPS[found[2].lower() or unit or ("m" if number >= 10_000 else "g")] or None


def _rows(text: str, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """With their numbers, and a cell for each title."""
    body = io.StringIO("\n".join(text.splitlines()[header.line :]))
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield header.line + reader.line_num, cells + [""] * (len(header.titles) - len(cells))
    except csv.Error as error:
        raise BadInputError(f"row {header.line + reader.line_num}: {error}") from None


def _whole_header(text: str) -> _Header:
    header = _find_header(text[: 1 << 16])
    if header and header.is_netbox_export and not header.devices:
        raise BadInputError('this export of NetBox names no devices; choose "All Data" under Export')
    if not header or (len(header.devices), len(header.ports)) != (2, 2):
        raise BadInputError(
            "a cable list needs two columns of devices and two of ports, such as device, port, peer_device "
            "and peer_port"
            + (f"; row {header.line} has {len(header.devices)} and {len(header.ports)}" if header else "")
        )
    return header


def _ends(header: _Header, device: str, port: str) -> tuple[End, ...]:
    if header.is_netbox_export:
        return netbox_export.exported_ends(device, port)
    return (End(device, port),) if device and port else ()


def read_cable_list(text: str, origin: Origin) -> Parsed:
    header = _whole_header(text)
    is_netbox = header.is_netbox_export or netbox_export.IMPORT_TITLES.issubset(header.titles)
    cables, odd_rows, panels = [], [], set()
    left_out: Counter[str] = Counter()
    for number, cells in _rows(text, header):
        row = dict(zip(header.titles, cells, strict=False)) if is_netbox else {}
        panels |= netbox_export.panels_by_type(row)
        if reason := netbox_export.why_left_out(row):
            left_out[reason] += 1
            continue
        near, far = (
            _ends(header, cells[d], cells[p]) for d, p in zip(header.devices, header.ports, strict=True)
        )
        speed = "" if header.speed is None else cells[header.speed]
        gbps = _gbps(speed, header.speed_unit)
        if near and far:
            cables.append(Cable(near, far, gbps))
        if not (near and far) or (speed and not gbps):
            odd_rows.append(str(number))
    if "side_a_type" not in header.titles:
        panels = panels_by_name(cables) | (netbox_export.panels_by_use(cables) if is_netbox else set())
    cables, lost = through_panels(cables, panels)
    parsed = planned("cable-list", cables, origin, len(odd_rows))
    parsed.details |= {"patch_panels": sorted(panels)} if panels else {}
    parsed.details |= left_out
    if odd_rows:
        parsed.notes.append(
            f"A device or a port is missing, or the speed unclear, in row {units.listing(odd_rows)}."
        )
    if lost:
        parsed.notes.append(
            f"The cable of {units.listing(list(map(str, lost)))} cannot be followed through its patch panel, "
            "as the list does not say which rear port it leaves by. collect.netbox reads that from NetBox."
        )
    if waiting := left_out["not_connected"]:
        parsed.notes.append(f'Left out {units.count(waiting, "cable")} whose status is not "connected".')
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
    cables = []
    for edge in re.finditer(r"(?<!:)(?=(n(?::n)?)-(n(?::n)?))", shape):
        ends = [[name for kind, name in tokens[slice(*edge.span(side))] if kind == "n"] for side in (1, 2)]
        # Some write an end as one string.
        names = list(itertools.chain(*(end if len(end) == 2 else end[0].split(":", 1) for end in ends)))
        if len(names) == 4 and all(names):
            cables.append(Cable((End(*names[:2]),), (End(*names[2:]),)))
    return planned("ptm-dot", cables, origin, shape.count("-") - len(cables))
