"""Read recording folders. Everything is checked before anything is handed on."""

import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TextIO

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from fabriclens.formats.opening import open_text
from fabriclens.model.errors import BadInputError
from fabriclens.model.records import DEFAULT_CLUSTER, KINDS, Kind
from fabriclens.recordings.batches import Batch, Checked, check_columns, check_rows
from fabriclens.recordings.csv_files import CHUNK_ROWS, read_csv

MAX_LINE = 1_000_000
_FILE_NAME = re.compile(r"(?P<kind>\w+)\.(?:(?P<text>csv|jsonl)(?:\.gz)?|parquet)")
Chunks = Iterator[tuple[Checked, Sequence[int]]]


@dataclass
class Recording:
    """Checked records, parked on disk so that a recording may be larger than memory."""

    _parked: list[tuple[Kind, Path]] = field(default_factory=list)
    rows: Counter[str] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)

    def park(self, batch: Batch, scratch: Path) -> None:
        file = scratch / str(len(self._parked))
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_file(file, batch.table.schema, options=options) as writer:
            writer.write_table(batch.table)
        self._parked.append((batch.kind, file))
        self.rows[batch.kind.name] += batch.table.num_rows

    def batches(self) -> Iterator[Batch]:
        for kind, file in self._parked:
            with pa.ipc.open_file(file) as reader:
                yield Batch(kind, reader.read_all())


@contextmanager
def checked_recording(paths: Sequence[Path], cluster: str | None = None) -> Iterator[Recording]:
    """Read folders or single files as one recording. Raises on the first bad row.

    `cluster` is that of the rows that name none.
    """
    recording = Recording()
    files = [found for path in paths for found in _record_files(path, recording.skipped)]
    with tempfile.TemporaryDirectory(prefix="fabriclens-") as scratch:
        for kind, file, text_format in files:
            for checked, rows in _read_file(kind, file, text_format, cluster or DEFAULT_CLUSTER):
                if checked.errors:
                    row, error = next(iter(checked.errors.items()))
                    others = len(checked.errors) - 1
                    more = f" (and at least {others:,} more bad rows)" if others else ""
                    raise BadInputError(f"{file}, row {rows[row]}: {error}{more}")
                notes = (f"{file}: unknown column {name}" for name in checked.unknown_columns)
                recording.skipped += [note for note in notes if note not in recording.skipped]
                recording.park(checked.batch, Path(scratch))
        yield recording


def is_recording(path: Path) -> bool:
    names = (file.name.lower() for file in (path.iterdir() if path.is_dir() else [path]))
    return any(match and match["kind"] in KINDS for match in map(_FILE_NAME.fullmatch, names))


def _record_files(path: Path, skipped: list[str]) -> list[tuple[Kind, Path, str | None]]:
    if not path.exists():
        raise BadInputError(f"{path}: no such file or folder")
    found = []
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        match = _FILE_NAME.fullmatch(file.name.lower())
        if match and match["kind"] in KINDS:
            found.append((KINDS[match["kind"]], file, match["text"]))
        elif match:
            skipped.append(f"{file}: unknown kind {match['kind']}")
        elif file.name.lower().split(".")[0] in KINDS:
            skipped.append(f"{file}: not .csv, .jsonl or .parquet")
    if not found:
        raise BadInputError(
            f"{path}: no records here; expected files such as jobs.csv or port_samples.csv.gz"
        )
    return found


def _read_file(kind: Kind, file: Path, text_format: str | None, cluster: str) -> Chunks:
    try:
        if text_format is None:
            yield from _read_parquet(kind, file, cluster)
        else:
            with open_text(file) as text:
                read = read_csv if text_format == "csv" else _read_jsonl
                yield from read(kind, _lines(text, file), str(file), cluster)
    except UnicodeError:
        raise BadInputError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except (OSError, pa.ArrowException) as error:
        raise BadInputError(f"{file}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _lines(text: TextIO, file: Path) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), start=1):
        if len(line) > MAX_LINE:
            raise BadInputError(f"{file}, row {number}: longer than {MAX_LINE:,} characters")
        yield line


def _read_jsonl(kind: Kind, text: Iterator[str], where: str, cluster: str) -> Chunks:
    lines = ((number, line) for number, line in enumerate(text, start=1) if line.strip())
    while chunk := list(itertools.islice(lines, CHUNK_ROWS)):
        rows = []
        for number, line in chunk:
            try:
                rows.append(orjson.loads(line))
            except orjson.JSONDecodeError as error:
                raise BadInputError(f"{where}, row {number}: not valid JSON: {error.msg}") from None
        yield check_rows(kind, rows, cluster), [number for number, _ in chunk]


def _read_parquet(kind: Kind, file: Path, cluster: str) -> Chunks:
    first = 1
    with pq.ParquetFile(file) as parquet:
        for chunk in parquet.iter_batches(CHUNK_ROWS):
            columns = dict(zip(chunk.schema.names, chunk.columns, strict=True))
            yield check_columns(kind, columns, chunk.num_rows, cluster), range(first, first + chunk.num_rows)
            first += chunk.num_rows
