"""A large, faultless body straight into columns, with no Python object for each value and without the GIL."""

import re

import pyarrow as pa
import pyarrow.json

from fabriclens.model.records import KINDS, Kind, Type
from fabriclens.recordings.batches import Batch, check_columns
from fabriclens.recordings.values import ARROW_TYPES

# As collectors write it: without spaces.
_NEXT_KIND = re.compile(rb'\],"(\w+)":\[')
_TYPES = ARROW_TYPES | {Type.TIME: pa.float64()}


def read_faultless(body: bytes | bytearray) -> list[Batch] | None:
    """None if anything in it needs a closer look, which `check_bodies` then takes."""
    if not (body.startswith(b"{") and body.endswith(b"]}")):
        return None
    before, *parts = _NEXT_KIND.split(b"]," + body[1:-2])
    names = [name.decode() for name in parts[::2]]
    if before or len(names) != len(KINDS.keys() & set(names)):
        return None
    batches = []
    for name, rows in zip(names, parts[1::2], strict=True):
        if not (batch := _read_rows(KINDS[name], rows)):
            return None
        batches.append(batch)
    return batches


def _read_rows(kind: Kind, rows: bytes) -> Batch | None:
    schema = pa.schema({name: _TYPES[column.type] for name, column in kind.columns.items()})
    strict = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    # Arrow reads one record a line. A cut inside a text or a record leaves a line that it refuses.
    lines = rows.replace(b"},{", b"}\n{")
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(lines), pyarrow.json.ReadOptions(use_threads=False), strict
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if b"\n" in rows or table.num_rows != lines.count(b"\n") + 1:
        return None
    given = {n: table[n].combine_chunks() for n in kind.columns if table[n].null_count < table.num_rows}
    checked = check_columns(kind, given, table.num_rows)
    return None if checked.errors else checked.batch
