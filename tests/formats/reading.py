"""Files as `inspect` reads them."""

import os
from datetime import UTC

from fabriclens.service.files.inspect import inspect_files
from fabriclens.service.files.read import FileHints
from tests.support import T0, shared

ENDS = ("device", "port", "peer_device", "peer_port")


def cable(*ends):
    """From "DEVICE PORT" twice."""
    return frozenset(tuple(end.rsplit(" ", 1)) for end in ends)


class Read:
    def __init__(self, *paths, **hints):
        found = inspect_files(paths, FileHints(**{"zone": UTC} | hints))
        self.format, self.records, self.skipped = found["format"], found["records"], found["skipped"]
        self.notes, self.parts = found["notes"], found["parts"]
        self.details = {name: value for part in self.parts for name, value in part["details"].items()}

    def column(self, kind, *names, **where):
        rows = [row for row in self.records.get(kind, []) if all(row.get(k) == v for k, v in where.items())]
        return [row.get(names[0]) if len(names) == 1 else tuple(map(row.get, names)) for row in rows]

    def cables(self):
        return {frozenset((row[:2], row[2:])) for row in self.column("links", *ENDS)}

    def one(self, kind, *names, **where):
        [value] = self.column(kind, *names, **where)
        return value


def sample(path, **hints):
    return Read(shared(f"samples/{path}"), **hints)


def written(folder, content, name="file", age_s=0):
    """Last changed this long before T0."""
    file = folder / name
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    os.utime(file, (T0, T0 - age_s))
    return file


def text(folder, content, name="file", **hints):
    return Read(written(folder, content, name), **hints)
