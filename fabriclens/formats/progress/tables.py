"""Tables of metrics. Each row is written as a line of named numbers, and then read like any log's."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from fabriclens.formats.progress.fields import role_of
from fabriclens.formats.progress.spellings import EVALUATION_WORDS, Role
from fabriclens.formats.shapes import Real, checked
from fabriclens.model.errors import BadInputError

MAX_TITLE_ROWS = 5  # a table names its counter within its first rows
MAX_CELL_LENGTH = 40  # a longer cell is no number
_NUMBER = re.compile(r"-?\d[\d.,]*(?:[eE][-+]?\d+)?")
_COUNTERS = (Role.STEP, Role.EPOCH)


class Entry(NamedTuple):
    line: str
    received: float | None = None


def metric_line(metrics: Mapping[str, object]) -> str:
    """Counters first, then training's metrics, then an evaluation's. Most unknown names are left out."""
    known = {name: value for name, value in metrics.items() if value not in ("", None)}
    names = sorted(known, key=lambda n: (role_of(n) not in _COUNTERS, bool(EVALUATION_WORDS.search(n)), n))
    others = [name for name in names if role_of(name) is Role.OTHER]
    left_out = set(others[1:-1])
    return " | ".join(f"{name}: {_plain(known[name])}" for name in names if name not in left_out)


def _plain(value: object) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.15g}"
    return " ".join(str(value)[:MAX_CELL_LENGTH].split())


def _header(lines: Iterable[str]) -> tuple[int, str] | None:
    """Its row, and the delimiter."""
    rows = list(itertools.islice(lines, 2 * MAX_TITLE_ROWS))
    for (number, line), delimiter in itertools.product(enumerate(rows[:MAX_TITLE_ROWS]), ",;\t"):
        following = next((row for row in rows[number + 1 :] if re.search(r"\d", row)), "")
        names, values = ([cell.strip(' "\r\n') for cell in row.split(delimiter)] for row in (line, following))
        if 1 < len(names) <= len(values) and not any(map(_NUMBER.fullmatch, names)):
            pairs = zip(names, values, strict=False)
            if any(role_of(name) in _COUNTERS and _NUMBER.fullmatch(value) for name, value in pairs):
                return number, delimiter
    return None


def is_table(head: str) -> bool:
    return bool(_header(head.splitlines()))


def has_counter_key(head: str) -> bool:
    """Of JSON lines."""
    return any(role_of(key) in _COUNTERS for key in re.findall(r'"([^"\n]{1,80})"\s*:', head))


def table_entries(head: str, lines: Iterable[str]) -> Iterator[Entry]:
    number, delimiter = _header(head.splitlines()) or (0, ",")
    rows = csv.reader(itertools.islice(lines, number, None), delimiter=delimiter, skipinitialspace=True)
    names = [name.strip() for name in next(rows)]
    try:
        for row in rows:
            cells = (cell.replace(",", ".") if delimiter == ";" else cell for cell in row)
            yield Entry(metric_line(dict(zip(names, cells, strict=False))))
    except csv.Error as error:
        raise BadInputError(f"row {number + rows.line_num}: {error}") from None


def is_history(document: object) -> bool:
    """Hugging Face's trainer_state.json, or a plain list of rows."""
    rows = document.get("log_history") if isinstance(document, dict) else document
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return False
    return bool({role_of(name) for row in rows[:MAX_TITLE_ROWS] for name in row} & set(_COUNTERS))


def history_entries(document: Any, end: float) -> Iterator[Entry]:
    rows = document["log_history"] if isinstance(document, dict) else document
    timed = [row for row in rows if "train_runtime" in row]
    if len(timed) == 1 and "step" in timed[0]:
        # Only the closing row has a time, and that of the evaluations is in it.
        runtimes = [
            {name: value for name, value in row.items() if name.endswith("_runtime")}
            for row in rows[: rows.index(timed[0]) + 1]
        ]
        *earlier, closing = checked(list[dict[str, Real]], runtimes, "a trainer's history", "log_history")
        seconds, evaluated = closing["train_runtime"], sum(sum(row.values()) for row in earlier)
        yield Entry("step: 0 | loss: 0", end - seconds)
        yield Entry(f"step: {timed[0]['step']} | loss: 0", end - evaluated * (evaluated < seconds))
        yield Entry("evaluation; training finished", end)
    else:
        yield from (Entry(metric_line(row)) for row in rows)
