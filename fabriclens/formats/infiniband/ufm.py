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
UFM_COUNTERS = _UFM | COUNTERS | {f"{name}Extended": counter for name, counter in COUNTERS.items()}


def is_ufm_stream(document: object) -> bool:
    rows = document.get("values") if isinstance(document, dict) else None
    return isinstance(rows, list) and any(isinstance(row, dict) and "port_guid" in row for row in rows)


def read_ufm_stream(document: dict[str, Any], origin: Origin) -> Parsed:
    """Whatever their names say, its traffic counters are bytes."""
    rows = [row for row in document["values"] if isinstance(row, dict) and "port_guid" in row]
    readings, raw = [], []
    ports: list[Record] = []
    for row in rows:
        port_guid, number = guid_name(str(row["port_guid"])), whole_number(row.get("port_num"))
        if not port_guid or number is None:
            continue
        numbers = ((name.partition("_u_")[0], whole_number(value)) for name, value in row.items())
        raw.append({name: value for name, value in numbers if value is not None})
        device = guid_name(str(row.get("node_guid"))) or port_guid
        ts = raw[-1].pop("timestamp", 0) / 1e6 or origin.time
        readings.append(PortReading(ts, device, str(number), totals_of(raw[-1], UFM_COUNTERS)))
        ports.append({"device": device, "port": str(number), "guid": port_guid})
    parsed = described("ufm-telemetry", readings, raw)
    parsed.records["ports"] += ports
    parsed.skipped = len(document["values"]) - len(readings)
    return parsed
