"""Forwarding tables of `ibroute`, `dump_fts` and OpenSM, and the paths of `ibtracert`."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fabriclens.formats.infiniband.subnet import switch_name
from fabriclens.formats.parsed import Origin, Parsed, observed_at
from fabriclens.model import units
from fabriclens.model.records import Record

TABLE_HEAD = re.compile(r"Unicast lids \[[^\]]*\] of switch .*?guid (0x[0-9a-f]{16}) \('?(.*?)'?\):")
_ROW = re.compile(r"0x[0-9a-f]{4} +(\d{3})(?:.*?(Switch|Adapter|Router) portguid (0x[0-9a-f]{16}))?")
_HOP = re.compile(r'\[(\d+)\] -> \w+ port \{(0x[0-9a-f]{16})\}\[(\d+)\] lid (\d+)-\d+ "(.*)"')
TRACE_HEAD = re.compile(r'From \w+ \{0x[0-9a-f]{16}\} portnum \d+ lid (\d+)-\d+ "(.*)"')
_ITSELF, _NO_ROUTE = 0, 255


@dataclass
class Table:
    guid: str
    description: str
    entries: int = 0
    whole: bool = False
    """A failed query ends a table without its footer."""
    routes: list[tuple[str, int]] = field(default_factory=list)
    """To adapters: the port's GUID, and the way out. LIDs are reassigned, so they name nothing."""


def parse_tables(text: str) -> tuple[list[Table], int]:
    """Also returns how many rows were torn, or name no GUID."""
    tables: list[Table] = []
    skipped = 0
    for line in map(str.strip, text.splitlines()):
        if tables and line.startswith("0x"):
            row = _ROW.match(line)
            tables[-1].entries += bool(row)
            # With LMC, a port has further LIDs. NCCL addresses only its first.
            if row and "(path #" in line:
                continue
            if not row or (not row[3] and int(row[1]) != _NO_ROUTE):
                skipped += 1
            elif row[2] != "Switch" and int(row[1]) not in (_ITSELF, _NO_ROUTE):
                tables[-1].routes.append((row[3], int(row[1])))
        elif head := TABLE_HEAD.match(line):
            tables.append(Table(head[1], head[2]))
        elif tables and line.endswith("lids dumped"):
            tables[-1].whole = True
    return tables, skipped


def route_records(table: Table, device: str) -> list[Record]:
    routes = dict.fromkeys(table.routes)
    return [{"device": device, "destination": guid, "out_port": str(port)} for guid, port in routes]


def read_tables(text: str, origin: Origin) -> Parsed:
    tables, skipped = parse_tables(text)
    uses = Counter(switch_name(table.description) for table in tables)

    def name_of(table: Table) -> str:
        name = switch_name(table.description)
        return name if name and uses[name] == 1 else table.guid

    routes = observed_at(origin.time, [row for it in tables for row in route_records(it, name_of(it))])
    entries = {name_of(table): table.entries for table in tables}
    parsed = Parsed("ib-forwarding-tables", {"routes": routes}, {"entries": entries}, skipped)
    if cut := [name_of(table) for table in tables if not table.whole]:
        parsed.notes.append(f"The table of {units.listing(cut)} is cut short.")
    if skipped and not routes:
        parsed.notes.append("These tables name no GUIDs; dump them without -n.")
    return parsed


def read_trace(text: str, origin: Origin) -> Parsed:
    paths: list[dict[str, Any]] = []
    for line in map(str.strip, text.splitlines()):
        if start := TRACE_HEAD.match(line):
            paths.append({"from": start[2], "lid": int(start[1]), "hops": []})
        elif paths and (hop := _HOP.match(line)):
            reached = {"to": hop[5], "guid": hop[2], "in_port": int(hop[3]), "lid": int(hop[4])}
            paths[-1]["hops"].append({"out_port": int(hop[1])} | reached)
    return Parsed("ibtracert", details={"paths": paths})
