"""A NIC's ethtool statistics, and what they show of its priorities."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from fabriclens.formats.counters import PortReading
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.rdma.counters import ETHTOOL, FILE_TIME_S
from fabriclens.model.records import Record

_TITLE = "NIC statistics:"
_OF_A_DIRECTION = r"(?:\[?\w+\]?: )?(?:[\w.-]+[_.])?[rt]x_[\w.]+: \d+[ \t]*"
_OF_RDMA_NICS = r"(?:[rt]x_(?:\w+_phy|(?:prio\d|global)_\w+)|pfc_pri\d_\w+|\w+\.nic): \d+"
# Through grep the title is lost. One line is enough where nothing else has its name.
HEADER = re.compile(
    rf"^[ \t]*(?:{_TITLE}|{_OF_RDMA_NICS}|{_OF_A_DIRECTION}\n[ \t]*{_OF_A_DIRECTION})[ \t]*$", re.MULTILINE
)
_COMMAND = re.compile(r"\bethtool +(?:-S|--statistics) +([\w.@-]+)")
_PRIORITY_BYTES = re.compile(r"tx_prio(\d)_bytes")
# mlx5 has these only for the priorities that have PFC on.
_PRIORITY_PAUSE = re.compile(r"rx_prio(\d)_pause")
_LINK_PAUSE = "rx_global_pause"
# Some drivers put a queue in front, as in "[0]: rx_discards: 0" and "rxq0: rx_pkts: 0".
_LINE = re.compile(r"\s*((?:\[?\w+\]?: )?[^:\d\s][^:]*):\s+(\d{1,20})\s*")


def is_wanted(name: str) -> bool:
    return ETHTOOL.is_wanted(name) or bool(_PRIORITY_BYTES.fullmatch(name))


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
            columns["unpaused_bytes"] = sum(sent[priority] for priority in sent.keys() - protected)
    return columns


def as_printed(counters: Mapping[str, int]) -> str:
    return f"{_TITLE}\n" + "".join(f"     {name}: {total}\n" for name, total in counters.items())


def read_ethtool(text: str, origin: Origin) -> Parsed:
    """It tells neither its port nor its time, but a terminal's capture shows the command.

    Readings appended to one file share the file's time.
    """
    parsed, port, titled = Parsed("ethtool"), origin.port or origin.file, _TITLE in text
    blocks: list[tuple[str, dict[str, int]]] = [(port, {})]
    for line in filter(str.strip, text.splitlines()):
        if command := _COMMAND.search(line):
            port = command[1]
        if command or line.strip() == _TITLE:
            blocks.append((port, {}))
        elif found := _LINE.fullmatch(line):
            name = found[1].strip()
            # With no title, a name that comes again begins the next reading.
            if not titled and name in blocks[-1][1] and is_wanted(name):
                blocks.append((port, {}))
            blocks[-1][1][name] = int(found[2])
        else:
            parsed.skipped += 1
    by_port: dict[str, list[dict[str, int]]] = {}
    for name, counters in [block for block in blocks if block[1]] or blocks[-1:]:
        taken = by_port.setdefault(name, [])
        # Two greps for different counters are one reading.
        if taken and not any(map(is_wanted, taken[-1].keys() & counters.keys())):
            taken[-1] |= counters
        else:
            taken.append(counters)
    first, *others = (
        {"port": name, "totals": ethtool_columns(counters, counters), "counters": counters}
        | ({"earlier_counters": earlier} if earlier else {})
        for name, (*earlier, counters) in by_port.items()
    )
    # --port names the only one.
    first |= {"port": origin.port} if origin.port and not others else {}
    parsed.details = {"device": origin.host, "ts": origin.time} | first
    parsed.details |= {"other_ports": others} if others else {}
    parsed.readings = list({reading.port: reading for reading in readings(parsed.details)}.values())
    return parsed


def readings(details: Mapping[str, Any]) -> list[PortReading]:
    ts, device = details["ts"], details["device"]
    return [
        PortReading(ts, device, port["port"], ETHTOOL.totals(counters, counters), exact_to_s=FILE_TIME_S)
        for port in (details, *details.get("other_ports", ()))
        for counters in (*port.get("earlier_counters", ()), port["counters"])
    ]
