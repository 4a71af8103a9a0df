"""Port counters of `perfquery` and `ibqueryerrors`."""

import re
from collections.abc import Mapping

from fabriclens.formats.counters import Counter, PortReading, Totals
from fabriclens.formats.infiniband.subnet import ADAPTER_ENDING, End, Node, Subnet
from fabriclens.formats.infiniband.unanswered import query_failures, unanswered_nodes, unanswered_notes
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed
from fabriclens.model import units
from fabriclens.model.names import guid_name

# Data is counted in words of four bytes, whatever the link's width.
COUNTERS = {
    "PortXmitData": Counter("tx_bytes", scale=4),
    "PortRcvData": Counter("rx_bytes", scale=4),
    "PortXmitPkts": Counter("tx_packets"),
    "PortRcvPkts": Counter("rx_packets"),
    "PortXmitWait": Counter("xmit_wait"),
    "PortXmitDiscards": Counter("tx_discards"),
    "PortRcvErrors": Counter("rx_errors", "frames"),
    "SymbolErrorCounter": Counter("rx_errors", "symbols"),
    "LinkDownedCounter": Counter("link_downs"),
}
# `ibqueryerrors` lists these only where they are not zero.
ERRORS = tuple(COUNTERS)[4:]
# As older releases of infiniband-diags call them.
_OLD_NAMES = {
    **{
        f"{old}{what}": f"Port{new}{what}"
        for old, new in (("Xmt", "Xmit"), ("Rcv", "Rcv"))
        for what in ("Data", "Pkts")
    },
    **{"XmtWait": "PortXmitWait", "XmtDiscards": "PortXmitDiscards", "RcvErrors": "PortRcvErrors"},
    **{"SymbolErrors": "SymbolErrorCounter", "LinkDowned": "LinkDownedCounter"},
}
_BITS = {"link_downs": 8, "rx_errors": 16, "tx_discards": 16}
_ALL_PORTS = 255
PERFQUERY_HEAD = re.compile(r"^\s*# Port.*[Cc]ounters: (?:Lid (\d+)|.*?) port (\d+)", re.MULTILINE)
_SECOND_MASK, _HAS_EXTENDED_ERRORS = re.compile(r"CapMask2:\s*(0x[0-9A-Fa-f]+)"), 0x2
_NODE = re.compile(r'(?:Errors|Data Counters) for (?:(0x[0-9a-f]{1,16}) )?"(.*)"')
_PORT = re.compile(r"GUID (0x[0-9a-f]{1,16}) port (\d{1,3}):")


def unless_saturated(counter: Counter, total: int) -> int | None:
    """A narrow counter stops at its ceiling. A wide one hardly ever reads just that."""
    return None if total == 2 ** _BITS.get(counter.column, 32) - 1 else total


def totals_of(values: Mapping[str, int], counters: Mapping[str, Counter] = COUNTERS) -> Totals:
    # In the table's order, so that an extended counter replaces its narrow namesake.
    return {c: unless_saturated(c, values[name]) for name, c in counters.items() if name in values}


def saturated(readings: list[PortReading]) -> list[str]:
    return [f"{r.device} {r.port} {c.column}" for r in readings for c, v in r.totals.items() if v is None]


def described(name: str, readings: list[PortReading], raw: list[dict[str, int]]) -> Parsed:
    ports = [
        {"device": reading.device, "port": reading.port, "totals": reading.summary(), "counters": counters}
        for reading, counters in zip(readings, raw, strict=True)
    ]
    stuck = saturated(readings)
    notes = [f"These counters are saturated, so their rate is unknown: {units.listing(stuck)}."] * bool(stuck)
    return Parsed(name, details={"ports": ports, "saturated": stuck}, readings=readings, notes=notes)


def parse_perfquery(text: str) -> dict[tuple[str | None, str], dict[str, int]]:
    """By LID and port."""
    ports: dict[tuple[str | None, str], dict[str, int]] = {}
    _, *blocks = PERFQUERY_HEAD.split(text)
    for lid, port, body in zip(blocks[::3], blocks[1::3], blocks[2::3], strict=True):
        if int(port) != _ALL_PORTS:
            found = re.findall(r"^\s*(?!\w*Select)(\w+):\.*(\d{1,20})\s*$", body, re.MULTILINE)
            found = [(_OLD_NAMES.get(name, name), value) for name, value in found]
            # Before rdma-core 29, -x prints zeros for the errors that a device counts only without it.
            if (mask := _SECOND_MASK.search(body)) and not int(mask[1], 16) & _HAS_EXTENDED_ERRORS:
                found = [(name, value) for name, value in found if name.endswith(("Data", "Pkts"))]
            known = ports.setdefault((lid, port), {})
            # The extended counters may come before the basic ones.
            known |= {name: max(int(value), known.get(name, 0)) for name, value in found}
    return ports


def read_perfquery(text: str, origin: Origin) -> Parsed:
    ports = parse_perfquery(text)
    is_named = origin.host != UNKNOWN_HOST
    readings = [
        PortReading(
            origin.time, f"lid{lid}" if lid and not is_named else origin.device(), port, totals_of(it)
        )
        for (lid, port), it in ports.items()
    ]
    return described("perfquery", readings, list(ports.values()))


def is_query_errors(head: str) -> bool:
    return bool(_NODE.search(head) or re.search(r"## Summary: \d+ nodes checked", head))


def parse_query_errors(text: str) -> tuple[dict[End, dict[str, int]], Subnet]:
    """By GUID and number. `port ALL` only repeats them."""
    ports: dict[End, dict[str, int]] = {}
    subnet, head = Subnet(), None
    for line in map(str.strip, text.splitlines()):
        if line.startswith(("Errors", "Data")):
            head = _NODE.match(line)
        elif head and (port := _PORT.match(line)) and int(port[2]) not in (0, _ALL_PORTS):
            end = End(guid_name(port[1]) or "", int(port[2]))
            is_switch = guid_name(head[1] or "") == end.guid and not ADAPTER_ENDING.search(head[2])
            subnet.nodes[end.guid] = Node(end.guid, is_switch, head[2])
            values = re.findall(r"\[(\w+) == (\d{1,20})(?: \([^)]*\))?\]", line)
            ports[end] = {name: int(value) for name, value in values}
    return ports, subnet


def read_query_errors(text: str, origin: Origin) -> Parsed:
    ports, subnet = parse_query_errors(text)
    readings = [PortReading(origin.time, *subnet.place(end), totals_of(v)) for end, v in ports.items()]
    parsed = described("ibqueryerrors", readings, list(ports.values()))
    for checked, what, bad in re.findall(r"(\d+) (nodes|ports) checked, (\d+) ", text):
        parsed.details |= {f"{what}_checked": int(checked), f"bad_{what}": int(bad)}
    silent = unanswered_nodes(text)
    # The count is on standard output, and the names on standard error.
    failures = query_failures(text)
    parsed.details["unanswered"] = silent
    parsed.skipped += max(failures, len(silent))
    parsed.notes += unanswered_notes(text)
    if failures and not silent:
        parsed.notes.append(
            f"The counters of some ports are unknown, as {failures:,} of the queries failed. "
            "To see which, save the output with 2>&1."
        )
    return parsed
