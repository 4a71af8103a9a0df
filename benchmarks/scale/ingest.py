"""Durable ingest over HTTP while detection goes through the reference hour, and bare inserts beside it."""

import asyncio
import gzip
import itertools
import math
import statistics
import time
from functools import partial
from urllib.parse import urlsplit

import orjson
import pyarrow as pa

from benchmarks import ingest as agents
from benchmarks.scale.processes import server
from benchmarks.scale.reference import START, Reference, touch
from benchmarks.scale.report import seconds, tell
from benchmarks.scale.site import host_name
from fabriclens.recordings.batches import Batch
from fabriclens.store.schema import to_stored

AIM, BATCH_ROWS, SENDERS, WARM_UP_S, SECONDS = 100_000, 10_000, 12, 15, 60


def _bodies(batches: list[Batch]) -> list[bytes]:
    """Made beforehand, as their senders would be other machines."""
    return [gzip.compress(orjson.dumps({"port_samples": batch.records()}), 1) for batch in batches]


async def _load(port: int, hosts: int, bodies: list[bytes], every_s: float) -> list[list[float]]:
    """How long each request took that was stored after the warm-up: the agents', and the batches'."""
    replies: tuple[list, list] = ([], [])
    until, waiting = time.monotonic() + WARM_UP_S + SECONDS, itertools.cycle(bodies)
    senders = [agents.send(waiting.__next__, None, port, every_s, until, replies[1]) for _ in range(SENDERS)]
    senders += [
        agents.send(partial(agents.report, host), host, port, agents.INTERVAL_S, until, replies[0])
        for host in map(host_name, range(hosts))
    ]
    sending = asyncio.gather(*senders)
    await asyncio.sleep(WARM_UP_S)
    early = list(map(len, replies))
    await asyncio.sleep(SECONDS)
    waits = [
        [wait for status, wait in own[n:] if status == 200] for own, n in zip(replies, early, strict=True)
    ]
    await sending
    return waits


def ingest(reference: Reference) -> None:
    hosts, hour = reference.site.hosts, reference.hour
    later = hour.samples(24 * 3600, 24 * 3600 + 60)
    ports = [batch for batch in later if batch.kind.name == "port_samples"]
    table = pa.concat_tables(batch.table for batch in ports)
    batches = [
        Batch(ports[0].kind, table.slice(row, BATCH_ROWS))
        for row in range(0, len(table) - BATCH_ROWS, BATCH_ROWS)
    ]
    of_agents = hosts / agents.INTERVAL_S * agents.ROWS
    with reference.opened() as backend:
        bare_s = seconds(
            lambda: [backend.engine.insert("port_samples", to_stored(batch)) for batch in batches], 1
        )
    tell("bare Arrow inserts of 10,000 rows", bare := len(batches) * BATCH_ROWS / bare_s, "samples/s")
    bodies, config = _bodies(batches), f'[serve.access]\nagent_tokens = ["{agents.KEY}"]'
    switch_ports = len(reference.site.ports) - int(reference.site.is_nic.sum())
    for what, offered in (
        ("the cluster's own load", switch_ports / hour.interval_s),
        ("all that it takes", math.inf),
    ):
        with reference.opened() as backend:
            touch(backend, START)
        with server(reference.data, config) as program:
            cpu_s, began = program.cpu_s(), time.monotonic()
            waits, stored = asyncio.run(
                _load(urlsplit(program.url).port, hosts, bodies, SENDERS * BATCH_ROWS / offered)
            )
            taken_s = time.monotonic() - began
            cores, memory = (program.cpu_s() - cpu_s) / taken_s, program.peak_mb()
        rate = (len(waits) * agents.ROWS + len(stored) * BATCH_ROWS) / SECONDS
        tell(f"ingest, {what}", rate, "samples/s", least=AIM if math.isinf(offered) else None)
        tell("  agents' requests stored", len(waits) / SECONDS, f"of {of_agents / agents.ROWS:.0f} a second")
        tell("  99% of them acknowledged within", statistics.quantiles(waits, n=100)[-1], "s")
        tell("  server CPU", cores, "cores")
        tell("  server memory", memory, "MB", most=3000)
    tell("ingest against bare inserts", rate / bare, "times", least=0.25)
