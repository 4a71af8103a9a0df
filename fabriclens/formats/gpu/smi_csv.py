"""`nvidia-smi --query-gpu=... --format=csv`, once or in a loop."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclens.formats.gpu.smi_fields import FIELDS, Reading, add_readings, pick
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.timestamps import iso_stamp
from fabriclens.model.errors import BadInputError

# A prompt or a script's remark may stand above the header.
HEADER_WITHIN_LINES = 5
# nvidia-smi's shortest loop in whole seconds, for rows without a time.
ASSUMED_PERIOD_S = 1
# The rows of one poll are stamped one by one, a few milliseconds apart.
MIN_PERIOD_S = 0.05
MAX_GPUS = 16  # of one machine; a longer poll is one GPU's rows
_COLUMN = re.compile(r"([\w.]+)(?: ?\[[^\]]*\])?")
# Any table may have an index or a name; only nvidia-smi's has these.
_OWN_COLUMNS = {name for names in FIELDS.values() for name in names.csv.split() if "." in name}


class _Row(NamedTuple):
    header: int
    """The number of its header's line."""
    ts: float | None
    values: dict[str, str]


def _cells(line: str) -> list[str]:
    """Also as a spreadsheet saves them. No value holds a separator or a quote."""
    return [cell.strip('" ') for cell in re.split(r"[,;\t]", line.strip())]


def _header(line: str) -> list[str] | None:
    cells = [_COLUMN.fullmatch(cell) for cell in _cells(line)]
    names = [cell[1] for cell in cells if cell]
    return names if len(names) == len(cells) and _OWN_COLUMNS.intersection(names) else None


def is_csv(head: str) -> bool:
    return any(map(_header, head.lstrip().splitlines()[:HEADER_WITHIN_LINES]))


def read_csv(text: str, origin: Origin) -> Parsed:
    parsed = Parsed("nvidia-smi-csv")
    if not (rows := list(_rows(text, origin, parsed))):
        raise BadInputError("nvidia-smi's table has no whole row")
    if not any(Reading(0, row.values).gpu for row in rows):
        _number_by_order(rows)
        parsed.notes.append(
            "nvidia-smi's table names no GPUs, so they are numbered by the order of its rows; "
            "add index,pci.bus_id to the query."
        )
    # Backwards, as the file's time is that of its last rows.
    readings: list[Reading] = []
    earliest: dict[str | None, float] = {}
    for row in reversed(rows):
        reading = Reading(row.ts or origin.time, row.values)
        if row.ts is None and reading.gpu in earliest:
            reading.ts = earliest[reading.gpu] - ASSUMED_PERIOD_S
        earliest[reading.gpu] = reading.ts
        readings.append(reading)
    add_readings(parsed, readings[::-1], origin.host)
    parsed.details["dated"] = all(row.ts for row in rows)
    if not parsed.details["dated"] and len(rows) > len(earliest):
        parsed.notes.append(
            f"nvidia-smi's rows carry no times, so they are laid {ASSUMED_PERIOD_S} s apart up to the file's "
            "last change; add timestamp to the query."
        )
    return parsed


def _rows(text: str, origin: Origin, parsed: Parsed) -> Iterator[_Row]:
    columns, header, before, latest = list[str](), 0, "", 0.0
    for position, line in enumerate(text.splitlines(keepends=True)):
        if names := _header(line):
            columns, header, before = names, position, ""
        elif columns and line.strip():
            cells = _cells(line)
            row = dict(zip(columns, cells, strict=False))
            ts = iso_stamp(row.get("timestamp", "").replace("/", "-"), origin.zone, latest)
            latest = ts or latest
            # A loop that was killed may stop in mid-number: 1980 MHz would read as 19.
            torn = not line.endswith("\n") and len(cells[-1]) < len(before)
            if torn or len(cells) != len(columns) or ("timestamp" in row and ts is None):
                parsed.skipped += 1
            else:
                before = cells[-1] if columns[-1].startswith("clocks.") else ""
                yield _Row(header, ts, pick("csv", row.get))


def _number_by_order(rows: list[_Row]) -> None:
    """Each poll lists all GPUs in order. It begins with a header, or after a wait."""
    gaps = [(row.ts or 0) - (before.ts or 0) for before, row in itertools.pairwise(rows)]
    period = sorted(gaps)[-1 - len(gaps) // (2 * MAX_GPUS)] if gaps else 0
    polls = [[rows[0]]]
    for gap, row in zip(gaps, rows[1:], strict=True):
        if row.header != polls[-1][0].header or gap > max(MIN_PERIOD_S, min(period, 1) / 2):
            polls.append([])
        polls[-1].append(row)
    for poll in polls:
        for index, row in enumerate(poll):
            row.values["index"] = str(index if len(poll) <= MAX_GPUS else 0)
