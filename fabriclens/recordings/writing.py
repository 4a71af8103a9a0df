"""Write a recording folder: all of it, or nothing."""

import gzip
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fabriclens.model.answers.history import HISTORY_FILE
from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.records import KINDS, Records
from fabriclens.recordings.private import keep_private


def prepare_folder(folder: Path) -> None:
    if folder.is_dir() and (old := sorted(f.name for f in folder.iterdir() if f.name.split(".")[0] in KINDS)):
        raise BadInputError(f"{folder} already holds a recording ({old[0]}); choose another folder")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not os.access(folder, os.W_OK):
        raise BadInputError(f"{folder} cannot be written; choose another folder")


def write_records(folder: Path, records: Records, cluster: str) -> tuple[list[str], int]:
    """Returns the names of the files written, and how many rows were no valid records."""
    # Not at the top: `export` needs no Arrow.
    from fabriclens.recordings.batches import check_body
    from fabriclens.recordings.csv_files import csv_text

    batches, receipt = check_body(
        {kind: [row | {"cluster": cluster} for row in rows] for kind, rows in records.items()}
    )
    names = write_recording(
        folder, lambda kind: csv_text(KINDS[kind], (b for b in batches if b.kind.name == kind))
    )
    return names, len(receipt.rejected)


def write_recording(
    folder: Path, csv_of: Callable[[str], Iterator[str]], history: Iterable[str] = ()
) -> list[str]:
    """`csv_of` gives one kind's CSV text in pieces. Returns the names of the files written."""
    prepare_folder(folder)
    names = []
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as scratch:
        records = ((f"{kind}.csv.gz", csv_of(kind)) for kind in KINDS)
        for name, pieces in itertools.chain(records, [(HISTORY_FILE, iter(history))]):
            if first := next(pieces, None):
                names.append(name)
                with gzip.GzipFile(Path(scratch, names[-1]), "wb", compresslevel=6, mtime=0) as file:
                    for piece in itertools.chain([first], pieces):
                        file.write(piece.encode())
        if not set(names) - {HISTORY_FILE}:
            raise NotFoundError("no stored record matches, so nothing was written")
        for name in names:
            keep_private(Path(scratch, name))
            Path(scratch, name).rename(folder / name)
    return names
