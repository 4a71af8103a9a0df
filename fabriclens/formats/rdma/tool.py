"""The output of iproute2's `rdma`: links, statistics, queue pairs and connection ids."""

import re
from collections.abc import Mapping
from typing import Any

from fabriclens.formats.counters import PortReading
from fabriclens.formats.parsed import Origin, Parsed, whole_number
from fabriclens.formats.rdma.counters import FILE_TIME_S, NO_VALUE, RDMA
from fabriclens.formats.rdma.names import nic_name
from fabriclens.model.records import Record

_TEXT_LINE = re.compile(r"^\s*link ([\w.-]+)/(\d{1,3}|-)(?: +|$)(.*)$", re.MULTILINE)
# With -p, each counter has a line of its own.
_CONTINUED = re.compile(r"[ \t]*\n[ \t]+(?=[A-Za-z][\w ]* \d+[ \t]*$)(?!link )", re.MULTILINE)
# Some of irdma's counters have names of several words.
_COUNTER = re.compile(r"\b([A-Za-z]\w*(?: [A-Za-z]\w*){0,5}) +(\d+)\b")
_NOT_ONLY_COUNTERS = re.compile(r"\b(?:state|type|comm|mode|cntn|pdn) ")
_NO_COUNTERS = ("ifindex", "ifname", "port", "cntn", "pid", "lqpn")


def is_json(document: object) -> bool:
    return isinstance(document, list) and any(
        isinstance(row, dict) and "ifname" in row and ("port" in row or "pdn" in row) for row in document
    )


def is_text(head: str) -> bool:
    return bool(_TEXT_LINE.match(head.lstrip()))


def read_text(text: str, origin: Origin) -> Parsed:
    rows, text = [], _CONTINUED.sub(" ", text)
    for device, port, rest in _TEXT_LINE.findall(text):
        named = re.findall(r"(\S+) +(\S+)" if _NOT_ONLY_COUNTERS.search(rest) else _COUNTER, rest)
        pairs = (("ifname", device), ("port", port), *named)
        rows.append(
            {key: int(value) if re.fullmatch("[0-9]{1,20}", value) else value for key, value in pairs}
        )
    parsed = read_json(rows, origin)
    parsed.skipped += sum(bool(line.strip()) for line in text.splitlines()) - len(rows)
    return parsed


def read_json(rows: list[Any], origin: Origin) -> Parsed:
    parsed = Parsed("rdma-tool", details={"device": origin.host, "ts": origin.time, "rows": []})
    for row in rows:
        if not isinstance(row, dict) or not row.get("ifname"):
            parsed.skipped += 1
            continue
        nic = nic_name(str(row["ifname"]), whole_number(row.get("port")) or 1)
        if "lqpn" in row and "cntn" not in row:
            # The kernel's own queue pairs belong to no job.
            if "pid" in row or "rqpn" in row:
                parsed.records["queue_pairs"].append({"host": origin.host, "nic": nic} | _queue_pair(row))
        elif "physical_state" in row:
            parsed.records["ports"].append({"device": origin.host, "port": nic, "parent": row.get("netdev")})
        elif not {"mrn", "cm-idn", "pdn"} & row.keys():
            counters = {name: n for name, n in row.items() if name not in _NO_COUNTERS and isinstance(n, int)}
            counters = {name: total for name, total in counters.items() if total != NO_VALUE}
            bound = {"cntn": row["cntn"]} if "cntn" in row else {}
            row = bound | {"totals": RDMA.columns(counters, counters), "counters": counters}
        parsed.details["rows"].append({"nic": nic} | row)
    parsed.readings = list({reading.port: reading for reading in readings(parsed.details)}.values())
    return parsed


def readings(details: Mapping[str, Any]) -> list[PortReading]:
    """Of whole ports, and not of the counters that are bound to some queue pairs."""
    ts, device = details["ts"], details["device"]
    return [
        PortReading(ts, device, row["nic"], RDMA.totals(counters, counters), exact_to_s=FILE_TIME_S)
        for row in details["rows"]
        if row.get("totals") and "cntn" not in row and isinstance(counters := row.get("counters"), dict)
    ]


def _queue_pair(row: dict[str, Any]) -> Record:
    own, peer = (
        str(row.get(end, "")).rpartition(":")[0].strip("[]") or None for end in ("src-addr", "dst-addr")
    )
    return {
        "qp": row["lqpn"],
        "peer_qp": row.get("rqpn") or None,
        "pid": row.get("pid"),
        "state": None if "cm-idn" in row else row.get("state"),
        "ip": own,
        "peer_ip": peer,
    }
