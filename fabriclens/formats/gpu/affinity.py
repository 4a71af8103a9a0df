"""`nvidia-smi topo -m`: which NICs are nearest to each GPU."""

import re

from fabriclens.formats.parsed import Origin, Parsed, whole_number

_NEAREST_FIRST = ("PIX", "PXB", "PHB", "NODE", "SYS")
HEADER = re.compile(r"^\s*(GPU0\s.*?)CPU Affinity", re.MULTILINE)
_ROW = re.compile(r"^\s*GPU(\d{1,4})\s+((?:X|NV\d+|P[IXH][XB]|NODE|SYS)\b.*)", re.MULTILINE)


def read_affinity(text: str, origin: Origin) -> Parsed:
    parsed = Parsed("nvidia-smi-topology", details={"gpus": []})
    header = HEADER.search(text)
    columns = header[1].split() if header else []
    names = dict(re.findall(r"^\s*(NIC\d+): (\S+)", text, re.MULTILINE))
    nics = {column: names.get(column, column) for column in columns if not re.fullmatch(r"GPU\d+", column)}
    parsed.details["nics"] = list(nics.values())
    for index, rest in _ROW.findall(text):
        cells = rest.split()
        if len(cells) < len(columns):
            parsed.skipped += 1
            continue
        row = dict(zip(columns, cells, strict=False))
        way = next((way for way in _NEAREST_FIRST if any(row[nic] == way for nic in nics)), None)
        nearest = [name for nic, name in nics.items() if row[nic] == way]
        parsed.records["gpus"].append(
            {"host": origin.host, "gpu": index, "index": int(index), "nic": ",".join(nearest) or None}
        )
        parsed.details["gpus"].append(
            {
                "gpu": index,
                "nics": nearest,
                "way_to_nics": way,
                "ways_to_gpus": sorted({cell for name, cell in row.items() if name not in nics} - {"X"}),
                "numa_node": whole_number(next(iter(cells[len(columns) + 1 :]), None)),
            }
        )
    return parsed
