"""A NIC's ethtool statistics, and what they show of its priorities."""

import re
from collections.abc import Collection, Mapping

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.rdma.counters import ETHTOOL
from fabriclens.model.records import Record

_PRIORITY_BYTES = re.compile(r"tx_prio(\d)_bytes")
# mlx5 has these only for the priorities that have PFC on.
_PRIORITY_PAUSE = re.compile(r"rx_prio(\d)_pause")
_LINK_PAUSE = "rx_global_pause"
_LINE = re.compile(r"\s*([^:]+): (\d{1,20})\s*")


def is_wanted(name: str) -> bool:
    return bool(ETHTOOL.meaning(name) or _PRIORITY_BYTES.fullmatch(name))


def ethtool_columns(present: Collection[str], amounts: Mapping[str, int]) -> Record:
    columns: Record = {**ETHTOOL.columns(present, amounts)}
    sent = {
        int(found[1]): amount
        for name, amount in amounts.items()
        if (found := _PRIORITY_BYTES.fullmatch(name))
    }
    if sent:
        protected = {int(found[1]) for name in present if (found := _PRIORITY_PAUSE.fullmatch(name))}
        columns["pfc_mask"] = sum(1 << priority for priority in protected)
        columns["priority"] = max(sent, key=sent.__getitem__) if any(sent.values()) else None
        # With no PFC at all, the fabric may be lossy by design.
        if protected and _LINK_PAUSE not in present:
            columns["unpaused_bytes"] = sum(
                amount for priority, amount in sent.items() if priority not in protected
            )
    return columns


def is_ethtool(head: str) -> bool:
    return bool(re.search(r"^NIC statistics:\s*$", head, re.MULTILINE))


def read_ethtool(text: str, origin: Origin) -> Parsed:
    lines = [line for line in text.partition("NIC statistics:")[2].splitlines() if line.strip()]
    found = [match for line in lines if (match := _LINE.fullmatch(line))]
    counters = {match[1].strip(): int(match[2]) for match in found}
    details = {"totals": ethtool_columns(counters, counters), "counters": counters}
    return Parsed("ethtool", details=details, skipped=len(lines) - len(found))
