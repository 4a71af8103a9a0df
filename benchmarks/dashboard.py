"""Time the dashboard's pages and an alert pass on 16,384 simulated GPUs: python -m benchmarks.dashboard."""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from fabriclens.alerts.watch import Watch
from fabriclens.config.alerts import AlertsConfig
from fabriclens.dashboards.app import draw
from fabriclens.model.alerts import AlertsQuery
from fabriclens.model.queries import ImpactQuery
from fabriclens.model.records import KINDS
from fabriclens.recordings.batches import check_columns, check_rows
from fabriclens.service.lens import Lens

HOSTS, RAILS, INTERVAL_S = 2048, 8, 10
PAGES = ("/", "/timeline", "/fabric", "/fabric?device=leaf300", "/port?device=leaf300&port=up3", "/job?job=1")


def cables():
    """Rail-optimised and non-blocking, in 8 pods: 512 leaves, 512 spines and 256 cores."""
    for host in range(HOSTS):
        for rail in range(RAILS):
            yield f"gpu{host:04}", f"mlx5_{rail}", f"leaf{host // 32 * RAILS + rail:03}", f"down{host % 32}"
    for lower in range(512):
        for up in range(32):
            spine = lower // 64 * 64 + lower % 2 * 32 + up
            yield f"leaf{lower:03}", f"up{up}", f"spine{spine:03}", f"down{lower % 64 // 2}"
            yield f"spine{lower:03}", f"up{up}", f"core{lower % 8 * 32 + up:03}", f"down{lower // 8}"


def records(start, end):
    """Steady traffic with one full link, and sixteen jobs of 1,024 GPUs."""
    links, chance = list(cables()), np.random.default_rng(0)
    step = {"step": "0", "start": start}
    facts = {
        "links": [
            dict(zip(("device", "port", "peer_device", "peer_port"), link, strict=True), gbps=400)
            for link in links
        ],
        "jobs": [{"job": str(job), "start": start} for job in range(HOSTS // 128)],
        "placements": [step | {"job": str(host // 128), "host": f"gpu{host:04}"} for host in range(HOSTS)],
    }
    yield from (check_rows(KINDS[kind], rows).batch for kind, rows in facts.items())
    ends = [end for link in links for end in (link[:2], link[2:])]
    devices, ports = (pa.array(names) for names in zip(*ends, strict=True))
    load = np.where([end == ("leaf300", "up3") for end in ends], 0.95, 0.3)
    for ts in np.arange(start + INTERVAL_S, end + 1, INTERVAL_S):
        sent = load * chance.normal(1, 0.02, len(ends)) * 400 * 125e6 * INTERVAL_S
        numbers = {"ts": ts, "interval_s": INTERVAL_S, "gbps": 400, "tx_bytes": sent}
        columns = {name: pa.array(np.broadcast_to(value, len(ends))) for name, value in numbers.items()}
        yield check_columns(
            KINDS["port_samples"], columns | {"device": devices, "port": ports}, len(ends)
        ).batch


def timed(what, work):
    began = time.perf_counter()
    work()
    print(f"{what:32} {time.perf_counter() - began:6.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--data", type=Path, help="keep the data here, to look at it with `fabriclens serve`")
    options, now = parser.parse_args(), round(time.time())
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Lens.open(options.data or Path(scratch), create=True)) as lens,
    ):
        lens.store_all(records(now - 60 * options.minutes, now))
        timed("detection", lambda: lens.impact(ImpactQuery()))
        for page in PAGES:
            timed(page, lambda page=page: draw(lens, page))
        watch = Watch(lens.engine, lens.book, AlertsConfig())
        timed("incidents", lambda: watch.look("default", now))
        timed("incidents, all devices silent", lambda: watch.look("default", now + 200))
        print(*(incident.summary for incident in lens.alerts(AlertsQuery()).incidents), sep="\n")


if __name__ == "__main__":
    main()
