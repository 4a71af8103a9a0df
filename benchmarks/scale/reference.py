"""The reference hour in a database, and what is added to it for single measurements."""

import time
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.scale.faults import congestion, reference_faults
from benchmarks.scale.recording import Recording
from benchmarks.scale.site import Job, Site, reference_jobs
from fabriclens.model.times import MICROS
from fabriclens.service.backend import LocalBackend
from fabriclens.store.digests import renew_digests
from fabriclens.store.engines.base import Engine
from fabriclens.store.measures import MEASURED
from fabriclens.store.schema import BUCKET_S

# Five minutes into a bucket, so that the hour touches five.
START, HOUR = 1_780_000_500, 3600
# The benchmark decides when to detect.
NO_DETECTION = "detect_interval_s = 3600"


class Reference:
    def __init__(self, folder: Path, hosts: int) -> None:
        self.data, self.site = folder / f"hosts-{hosts}", Site(hosts)
        self.jobs = reference_jobs(self.site)
        self.hour = Recording(self.site, self.jobs, reference_faults(self.site, self.jobs), START, HOUR)

    @cached_property
    def whole_cluster_hour(self) -> Recording:
        job = Job("all", np.arange(self.site.hosts))
        fault = congestion(self.site, job, self.hour.faults[0].spans)
        return Recording(self.site, [job], [fault], START + 2 * HOUR, HOUR)

    def opened(self) -> closing[LocalBackend]:
        return closing(LocalBackend.open(self.data, create=True))

    def store(self, recording: Recording) -> None:
        """Unless an earlier run did."""
        with self.opened() as backend:
            if not holds(backend.engine, recording.start + recording.seconds - 30):
                backend.store_all(recording.batches())
            digest(backend.engine)

    def store_history(self, hours: int) -> None:
        """The hour's samples again, at earlier times."""
        with self.opened() as backend:
            for hour in range(1, hours + 1):
                if holds(backend.engine, START - hour * HOUR + HOUR // 2):
                    continue
                for measured in MEASURED:
                    backend.engine.execute(
                        f"INSERT INTO {measured.table} SELECT * REPLACE (ts - {hour * HOUR * MICROS} "
                        "AS ts) FROM "
                        f"(SELECT * FROM {measured.table} WHERE ts BETWEEN {START * MICROS} AND "
                        f"{(START + HOUR) * MICROS})"
                    )
                touch(backend, START - hour * HOUR)
            digest(backend.engine)


def holds(engine: Engine, at: float) -> bool:
    sql = "SELECT ts FROM port_samples WHERE ts BETWEEN {first} AND {last} LIMIT 1"
    return bool(engine.query(sql, {"first": int(at * MICROS), "last": int((at + 60) * MICROS)}).num_rows)


def touch(backend: LocalBackend, start: float, seconds: float = HOUR) -> None:
    """A write to each of these buckets, which makes their digests and episodes stale."""
    times = np.linspace(start + 10, start + seconds - 10, 2 * int(seconds // BUCKET_S) + 1).tolist()
    backend.ingest(
        {
            "source_states": [
                {"ts": ts, "device": "bench", "collector": "bench", "state": "works"} for ts in times
            ]
        }
    )


def digest(engine: Engine) -> None:
    """As detection would have, and wait for the merges."""
    renew_digests(engine, "default", 0, 2**40)
    while engine.query("SELECT 1 FROM system.merges", {}).num_rows:
        time.sleep(1)
