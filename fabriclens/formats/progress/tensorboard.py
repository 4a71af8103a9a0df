"""TensorBoard's event files."""

import struct
from collections.abc import Iterator
from typing import IO

from fabriclens.formats.progress.tables import Entry, metric_line

_HEADER, _CHECKSUM_LENGTH = struct.Struct("<QI"), 4
_WALL_TIME_TAG = b"\x09"
_FLOAT_TYPES = (1, 2)  # DT_FLOAT and DT_DOUBLE
MAX_SCALARS_BYTES = 1 << 20  # a larger event holds an image or a graph


def is_event_file(start: bytes) -> bool:
    """A short record that begins with its time. Not every writer puts a version in it."""
    return start[2:8] == bytes(6) and start[_HEADER.size : _HEADER.size + 1] == _WALL_TIME_TAG


def _records(stream: IO[bytes]) -> Iterator[bytes]:
    """TensorBoard's own loader works out each checksum in Python: minutes for a file with images."""
    while len(header := stream.read(_HEADER.size)) == _HEADER.size:
        length = _HEADER.unpack(header)[0]
        if length > MAX_SCALARS_BYTES:
            stream.seek(min(length, 1 << 40) + _CHECKSUM_LENGTH, 1)
        elif len(record := stream.read(length + _CHECKSUM_LENGTH)) > length:
            yield record[:length]


def event_entries(stream: IO[bytes]) -> Iterator[Entry]:
    # Not at the top: they are slow to load.
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    # A row is complete once one of its tags comes again. Tags may count their steps differently.
    rows: dict[int, tuple[float, dict[str, float]]] = {}
    tags: set[str] = set()

    def complete() -> list[Entry]:
        entries = [Entry(metric_line(row | {"step": step}), time) for step, (time, row) in rows.items()]
        rows.clear()
        tags.clear()
        return entries

    for record in _records(stream):
        try:
            event = Event.FromString(record)
        except DecodeError:
            break
        if event.file_version:
            yield Entry("", event.wall_time)
        for value in event.summary.value:
            if value.HasField("simple_value"):
                number = value.simple_value
            elif value.tensor.dtype in _FLOAT_TYPES and not value.tensor.tensor_shape.dim:
                number = float(make_ndarray(value.tensor))
            else:
                continue
            if value.tag in tags:
                yield from complete()
            tags.add(value.tag)
            rows.setdefault(event.step, (event.wall_time, {}))[1][value.tag] = number
    yield from complete()
