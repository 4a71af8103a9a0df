"""Open a file however it was saved: gzipped, with a BOM, or as UTF-16.

Not with xopen, which believes the name's ending, and so fails on a .gz that a browser has unpacked. Nor with
charset-normalizer, which takes UTF-8 with one torn character for cp1250.
"""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fabriclens.model.errors import BadInputError


@contextmanager
def open_bytes(file: Path) -> Iterator[gzip.GzipFile | io.BufferedReader]:
    try:
        with file.open("rb") as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    except (OSError, EOFError, zlib.error) as error:
        raise BadInputError(f"{file}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def open_text(file: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Lines end at a carriage return too, and keep their endings."""
    with open_bytes(file) as stream:
        wide = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        yield io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig", errors, newline="")
