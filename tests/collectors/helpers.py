"""Collectors that listen or poll by themselves, and the real programs that they talk to."""

import os
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager

from fabriclens.recordings.batches import check_body
from tests.requirements import PATH, need
from tests.support import eventually


class Heard:
    """All that a collector has reported so far."""

    def __init__(self, collector):
        self._collector, self.records, self.limits = collector, defaultdict(list), ""

    def read(self):
        reading = self._collector.read(time.time())
        assert check_body(reading.records)[1].rejected == []
        for kind, rows in reading.records.items():
            self.records[kind] += rows
        self.limits = " ".join(reading.limits)

    def rows(self, kind, **where):
        return [row for row in self.records[kind] if all(row.get(k) == v for k, v in where.items())]

    def until(self, kind, count=1, **where):
        return eventually(lambda: self.read() or (len(rows := self.rows(kind, **where)) >= count and rows))

    def until_limited(self, words):
        eventually(lambda: self.read() or words in self.limits)


@contextmanager
def started(*command, env=None, **options):
    need(command[0])
    environment = os.environ | {"PATH": PATH} | (env or {})
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(list(map(str, command)), env=environment, **options) as process:
        try:
            yield process
        finally:
            process.kill()
