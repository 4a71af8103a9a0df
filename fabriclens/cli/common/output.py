"""Printing. All that came from a record passes through `printable`, and never through markup."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from pydantic import BaseModel
from rich.cells import cell_len

from fabriclens.model.units import printable


def print_json(answer: BaseModel) -> None:
    # Escaped to ASCII, so that no name can drive the terminal.
    print(json.dumps(answer.model_dump(mode="json"), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line per row, however narrow the terminal, so that grep and cut work."""
    lines = [[printable("-" if cell in (None, "") else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(
                cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
            ).rstrip()
        )


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def when(time: datetime | None) -> str | None:
    return f"{time:%Y-%m-%d %H:%M:%S}" if time else None


def start_logging() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for chatty in ("httpx", "pyroute2"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    # It logs a traceback for each failed connection, which the store reports in a line.
    logging.getLogger("clickhouse_driver").setLevel(logging.ERROR)
