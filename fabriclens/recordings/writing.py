"""Write a recording folder: all of it, or nothing."""

import gzip
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.records import KINDS


def write_recording(folder: Path, csv_of: Callable[[str], Iterator[str]]) -> list[str]:
    """`csv_of` gives one kind's CSV text in pieces. Returns the names of the files written."""
    if folder.is_dir() and (old := sorted(f.name for f in folder.iterdir() if f.name.split(".")[0] in KINDS)):
        raise BadInputError(f"{folder} already holds a recording ({old[0]}); choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    names = []
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as scratch:
        for kind in KINDS:
            pieces = csv_of(kind)
            if first := next(pieces, None):
                names.append(f"{kind}.csv.gz")
                with gzip.GzipFile(Path(scratch, names[-1]), "wb", compresslevel=6, mtime=0) as file:
                    for piece in itertools.chain([first], pieces):
                        file.write(piece.encode())
        if not names:
            raise NotFoundError("no stored record matches, so nothing was written")
        for name in names:
            Path(scratch, name).rename(folder / name)
    return names
