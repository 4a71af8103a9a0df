"""The layouts in which amd-smi and rocm-smi print a GPU. Each gives rows of text, by lower-case paths."""

import csv
import json
import re
from collections.abc import Iterator

from fabriclens.formats.parsed import Parsed

Row = dict[str, str]
_GPU_HEADING = re.compile(r"( *)GPU: (\d+)\s*")
_ENTRY = re.compile(r"( *)([A-Z][A-Z0-9_ ]*):(?: +(.*?))?\s*")
_MONITOR_HEADER = re.compile(r"\s*(?:TIMESTAMP +)?GPU(?: +[A-Z][A-Z0-9_%]+)+\s*")
_CSV_HEADER = re.compile(r"(?:timestamp,)?gpu(?:,\w+)+\s*")
# A value and its unit are one cell, as are the two sides of "2.9/ 15.9 GB".
_CELL = re.compile(r"(?:N/A|[^\s/]+)(?:/ *(?:N/A|[\d.]+))?(?: (?:W|\S{0,2}C|%|MHz|[KMG]?B|[MG]b/s)(?!\S))?")
_BOX_TOP = re.compile(
    r"\s*\| (?P<bdf>[0-9a-f]{4,8}:[0-9a-f:.]+) +(?P<market_name>[^|]*?) *\| +(?:N/A|\S+ %) +"
    r"(?P<hotspot>N/A|\d+) ?\S{0,2} +(?P<uec>N/A|\d+) +(?P<power>N/A|\d+)\b[^|]*\|\s*"
)
_BOX_BOTTOM = re.compile(r"\s*\| +(?P<gpu>\d+) [^|]*\| +(?P<gfx>N/A|[\d.]+ %) [^|]*\|\s*")
_CONCISE_HEADER = re.compile(r"\s*(?:GPU|Device) .*\bTemp\b.*\bSCLK\b.*GPU%\s*")
# rocm-smi's columns come and go with its releases, but each has its unit, and the clock is the first in MHz.
_CONCISE_ROW = re.compile(
    r"\s*(?P<gpu>\d+) .*?(?P<hotspot>[\d.]+)(?:\S{1,2}C|c) +(?P<power>[\d.]+(?=W)|N/A)W? +"
    r"(?:\S+, \S+?(?:, (?P<partition_id>\d+))? +)?(?P<gfx_clk>\d+(?=M[Hh]z)|None|N/A)\S* .* (?P<gfx>\d+)%\s*"
)
_JSON_START = re.compile(r'^[ \t]*(?:\[\s*)?\{\s*"(?:gpu|gpu_data|timestamp|card\d+)":', re.MULTILINE)


def rows_of_document(document: object) -> list[Row]:
    """From ROCm 7, some commands put their list under "gpu_data". rocm-smi has a key for each card."""
    if isinstance(document, dict) and "gpu_data" in document:
        document = document["gpu_data"]
    elif isinstance(document, dict) and "gpu" not in document:
        document = [{"device": card, **own} for card, own in document.items() if isinstance(own, dict)]
    gpus = document if isinstance(document, list) else [document]
    rows = (dict(_leaves(gpu, "")) for gpu in gpus if isinstance(gpu, dict))
    return [row for row in rows if "gpu" in row or row.get("device", "").startswith("card")]


def _leaves(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and "value" in value:
        yield path, str(value["value"])
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}/{key.lower()}" if path else key.lower())
    elif not isinstance(value, list):
        yield path, str(value)


def rows_of_text(text: str, parsed: Parsed) -> Iterator[Row]:
    """Several commands may follow each other, or one in a loop, with prompts and warnings between them."""
    decoder, position = json.JSONDecoder(), 0
    while found := _JSON_START.search(text, position):
        yield from _rows_of_lines(text[position : found.start()], parsed)
        start = found.end() - len(found[0].lstrip())
        try:
            document, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            # The GPUs that are whole are found one by one.
            parsed.skipped += text[start] == "{"
            position = start + 1
        else:
            yield from rows_of_document(document)
    yield from _rows_of_lines(text[position:], parsed)


def _rows_of_lines(text: str, parsed: Parsed) -> Iterator[Row]:
    lines, position = text.expandtabs(4).split("\n"), 0
    # A loop that was killed may stop in mid-number: 2100 MHz would read as 21.
    before, last = ["", *lines][-2:]
    if last[-1:].isdigit() and ("CLK" in last or (":" not in last and len(last) < len(before))):
        parsed.skipped += 1
        lines.pop()
    while position < len(lines):
        line = lines[position]
        position += 1
        if heading := _GPU_HEADING.fullmatch(line):
            row, position = _outline(lines, position, len(heading[1]))
            yield {"gpu": heading[2]} | row
        elif top := _BOX_TOP.fullmatch(line):
            bottom = _BOX_BOTTOM.fullmatch(lines[position]) if position < len(lines) else None
            parsed.skipped += not bottom
            yield from [top.groupdict() | bottom.groupdict()] if bottom else ()
        elif _is_header(line):
            end = next((n for n in range(position, len(lines)) if _ends_table(lines[n])), len(lines))
            rows = [_table_row(line, body) for body in lines[position:end] if re.match(r"\s*\d", body)]
            if not re.search(r"\bpid\b", line, re.IGNORECASE):  # the table of processes
                parsed.skipped += rows.count(None)
                yield from filter(None, rows)
            position = end


def _is_header(line: str) -> bool:
    return any(header.fullmatch(line) for header in (_MONITOR_HEADER, _CSV_HEADER, _CONCISE_HEADER))


def _ends_table(line: str) -> bool:
    """rocm-smi indents a second line of its header, and in some releases of each row."""
    goes_on = re.match(r"\s*(?:\d|$|=+\s*$|\.\.\.)| {4}\s*[^\s|]", line)
    return not goes_on or _is_header(line) or bool(_GPU_HEADING.fullmatch(line))


def _table_row(header: str, line: str) -> Row | None:
    if _CONCISE_HEADER.fullmatch(header):
        found = _CONCISE_ROW.fullmatch(line)
        return {name: value for name, value in found.groupdict().items() if value} if found else None
    if _CSV_HEADER.fullmatch(header):
        try:
            names, cells = csv.reader([header.strip().lower(), line.strip()])
        except (csv.Error, ValueError):
            return None
    else:
        names, cells = header.lower().split(), _CELL.findall(line)
    return dict(zip(names, cells, strict=True)) if len(names) == len(cells) else None


def _outline(lines: list[str], start: int, margin: int) -> tuple[Row, int]:
    """The indented entries below a GPU's heading, and where they end."""
    row: Row = {}
    above: list[tuple[int, str]] = []
    for position in range(start, len(lines)):
        line = lines[position]
        if line.strip() and len(line) - len(line.lstrip()) <= margin:
            return row, position
        if entry := _ENTRY.fullmatch(line):
            depth = len(entry[1])
            above = [*(heading for heading in above if heading[0] < depth), (depth, entry[2].lower())]
            if entry[3]:
                row["/".join(name for _, name in above)] = entry[3]
    return row, len(lines)
