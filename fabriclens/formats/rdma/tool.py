"""The output of iproute2's `rdma`: links, statistics, queue pairs and connection ids."""

import re
from typing import Any

from fabriclens.formats.parsed import Origin, Parsed, whole_number
from fabriclens.formats.rdma.counters import RDMA
from fabriclens.formats.rdma.names import nic_name
from fabriclens.model.records import Record

_TEXT_LINE = re.compile(r"^\s*link ([\w.-]+)/(\d{1,3}|-) +(.*)$", re.MULTILINE)
_NO_COUNTERS = ("ifindex", "ifname", "port", "cntn", "pid", "lqpn")


def is_json(document: object) -> bool:
    return isinstance(document, list) and any(
        isinstance(row, dict) and "ifname" in row and ("port" in row or "pdn" in row) for row in document
    )


def is_text(head: str) -> bool:
    return bool(_TEXT_LINE.match(head.lstrip()))


def read_text(text: str, origin: Origin) -> Parsed:
    rows = []
    for device, port, rest in _TEXT_LINE.findall(text):
        pairs = (("ifname", device), ("port", port), *re.findall(r"(\S+) +(\S+)", rest))
        rows.append({key: value if whole_number(value) is None else int(value) for key, value in pairs})
    parsed = read_json(rows, origin)
    parsed.skipped += sum(bool(line.strip()) for line in text.splitlines()) - len(rows)
    return parsed


def read_json(rows: list[Any], origin: Origin) -> Parsed:
    parsed = Parsed("rdma-tool", details={"rows": []})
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
            row = {"totals": RDMA.columns(counters, counters), "counters": counters}
        parsed.details["rows"].append({"nic": nic} | row)
    return parsed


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
