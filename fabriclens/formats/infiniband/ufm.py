"""UFM Telemetry's fields, and its stream."""

from typing import Any

from fabriclens.formats.counters import Counter, PortReading
from fabriclens.formats.infiniband.counters import COUNTERS, described, totals_of
from fabriclens.formats.parsed import Origin, Parsed, whole_number
from fabriclens.model.names import guid_name
from fabriclens.model.records import Record

_UFM = {
    "Infiniband_MBOut": Counter("tx_bytes"),
    "Infiniband_MBIn": Counter("rx_bytes"),
    "Infiniband_PckOut": COUNTERS["PortXmitPkts"],
    "Infiniband_PckIn": COUNTERS["PortRcvPkts"],
    "Infiniband_XmitWait": COUNTERS["PortXmitWait"],
    "Infiniband_XmtDiscards": COUNTERS["PortXmitDiscards"],
    "Infiniband_RcvErrors": COUNTERS["PortRcvErrors"],
    "Infiniband_SymbolErrors": COUNTERS["SymbolErrorCounter"],
    "Infiniband_LinkDowned": COUNTERS["LinkDownedCounter"],
}
# The secondary set reads the physical layer's counters, whose totals differ from their namesakes'.
_PHYSICAL = {
    "Symbol_Errors": Counter("rx_errors", "physical symbols"),
    "Link_Down": Counter("link_downs", fallback=1),
    "link_down_counter": Counter("link_downs", fallback=1),
    "Link_Down_IB": Counter("link_downs", fallback=2),
}
# The manual says that PortXmitDataExtended is bytes, but its own example has 72 for each 288-byte packet.
UFM_COUNTERS = (
    _UFM | _PHYSICAL | COUNTERS | {f"{name}Extended": counter for name, counter in COUNTERS.items()}
)
# As the primary and the secondary set spell them.
GUID_FIELDS = ("node_guid", "Node_GUID", "port_guid")
NUMBER_FIELDS = ("port_num", "Port_Number", "Port")


def _is_port(row: object) -> bool:
    return isinstance(row, dict) and not row.keys().isdisjoint(GUID_FIELDS)


def is_ufm_stream(document: object) -> bool:
    rows = document.get("values") if isinstance(document, dict) else None
    return isinstance(rows, list) and any(map(_is_port, rows))


def read_ufm_stream(document: dict[str, Any], origin: Origin) -> Parsed:
    """Whatever their names say, Infiniband_MBOut and Infiniband_MBIn are bytes."""
    readings, raw = [], []
    ports: list[Record] = []
    for row in filter(_is_port, document["values"]):
        device = next(filter(None, (guid_name(str(row.get(name))) for name in GUID_FIELDS)), None)
        number = next((whole_number(row[name]) for name in NUMBER_FIELDS if name in row), None)
        if not device or number is None:
            continue
        numbers = ((name.partition("_u_")[0], whole_number(value)) for name, value in row.items())
        raw.append({name: value for name, value in numbers if value is not None})
        ts = raw[-1].pop("timestamp", 0) / 1e6 or origin.time
        readings.append(PortReading(ts, device, str(number), totals_of(raw[-1], UFM_COUNTERS)))
        ports.append({"device": device, "port": str(number), "guid": guid_name(str(row.get("port_guid")))})
    parsed = described("ufm-telemetry", readings, raw)
    parsed.records["ports"] += ports
    parsed.skipped = len(document["values"]) - len(readings)
    return parsed
