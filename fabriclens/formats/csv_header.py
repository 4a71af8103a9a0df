"""The search for the header of a CSV file that a spreadsheet may have written."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice

from fabriclens.model.errors import BadInputError

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20


def possible_headers(lines: Iterable[str], where: str) -> Iterator[tuple[int, str, str, list[str]]]:
    """Each of the first lines under each delimiter: (number, line, delimiter, cells)."""
    for number, line in enumerate(islice(lines, _MAX_TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error as error:
                raise BadInputError(f"{where}, row {number}: {error}") from None
            yield number, line, delimiter, cells
