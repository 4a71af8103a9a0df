"""Telemetry as it comes from a production cluster. No condition changes how a job runs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclens.arrays import Floats
from fabriclens.recordings.batches import Batch


@dataclass(frozen=True)
class Conditions:
    busy_hosts: bool = False
    """Every host has bursts of CPU and I/O pressure that cost its job nothing."""
    wrong_clocks: bool = False
    """Some switches stamp their counters, flow samples and events with a clock that is far off."""
    glitches: bool = False
    """A sample holds a running total, or is empty and the next makes up for it; a device falls silent."""
    cached_counters: bool = False
    """Counters are refreshed on a timer of their own, so a poll sees none, one or several refreshes."""
    coarse_polls: bool = False
    missing_cables: bool = False
    """The cabling lacks some cables, whose ports are still polled."""
    sparse_logs: bool = False
    """A job logs only every Nth iteration, with the mean time since its last line."""
    other_spellings: bool = False
    plain_switches: bool = False
    """Switches count traffic, errors and discards, but no marks, queues, pauses or waits."""
    tenant: bool = False
    """Nothing is known of any switch or cable."""
    instant_readings: bool = False
    """NVML gives the clock and the utilization of a moment, under a power cap."""


COARSE_HOST_POLL_S, COARSE_SWITCH_POLL_S = 30, 60
MISSING_CABLE_SHARE = 0.12
LOG_EVERY_STEPS = (5, 10, 20, 25)
WRONG_CLOCK_SHARE, WRONG_CLOCK_S = 0.4, (15, 150)
# A switch's timer against its polling interval; a NIC's driver keeps its counters for a second.
SWITCH_REFRESH_POLLS, NIC_REFRESH_S = (0.4, 2.5), 1
GLITCHES_PER_DEVICE_S, SILENCE_S = 1 / 1200, (60, 180)
BURST_EVERY_S, BURST_S, BURST_PRESSURE = 400, (15, 150), (0.15, 0.65)
CONGESTION_COUNTERS = ("ecn_marked", "queue_max_bytes", "pause_", "xmit_wait")

_DOMAIN = ".hpc.example.org"
# How each kind of record spells a (host, switch). The scheduler's records keep the short names.
_SPELLINGS: dict[str, tuple[Callable[[str], str], Callable[[str], str]]] = {
    "links": (lambda host: host + _DOMAIN, str.upper),
    "port_samples": (str, lambda switch: switch + _DOMAIN),
    "events": (lambda host: host + _DOMAIN, str),
    "gpu_samples": (lambda host: host + _DOMAIN, str),
    "host_samples": (lambda host: host + _DOMAIN, str),
}
_DEVICE_COLUMNS = ("device", "peer_device", "host")


def respelt(batch: Batch, hosts: Collection[str]) -> Batch:
    if batch.kind.name not in _SPELLINGS:
        return batch
    (of_host, of_switch), table = _SPELLINGS[batch.kind.name], batch.table
    for position, column in enumerate(table.schema):
        if column.name in _DEVICE_COLUMNS:
            names = [(of_host if name in hosts else of_switch)(name) for name in table[position].to_pylist()]
            table = table.set_column(position, column, pa.array(names, column.type))
    return Batch(batch.kind, table)


def of_hosts_only(batch: Batch, hosts: Collection[str]) -> Batch:
    table = batch.table
    for column in set(_DEVICE_COLUMNS) & set(table.column_names):
        table = table.filter(pc.field(column).isin(list(hosts)))
    return Batch(batch.kind, table)


def add_glitches(counters: dict[str, Floats], interval_s: float, chance: np.random.Generator) -> None:
    """To one device's counters, each by port and poll. A glitch hits one port or all."""
    ports, polls = counters["tx_bytes"].shape
    for kind in ("running total", "late"):
        for poll in np.flatnonzero(chance.random(polls - 1) < GLITCHES_PER_DEVICE_S * interval_s):
            hit = slice(None) if chance.random() < 0.5 else chance.integers(ports)
            polls_since_boot = chance.integers(1_000, 100_000)
            for values in counters.values():
                if kind == "late":
                    values[hit, poll + 1] += values[hit, poll]
                    values[hit, poll] *= 0
                else:
                    # Since its boot, every port has had a few errors and falls.
                    usual = np.median(values[hit], axis=-1)
                    values[hit, poll] = usual * polls_since_boot + chance.integers(1, 5_000)


def pressure_bursts(edges: Floats, chance: np.random.Generator) -> Floats:
    """For each interval between polls: what daemons, loaders and neighbours add on a busy host."""
    pressure = chance.uniform(0, 0.06) * chance.lognormal(0, 0.4, len(edges) - 1)
    first, last = edges[0] - BURST_S[1], edges[-1]
    for start in chance.uniform(first, last, chance.poisson((last - first) / BURST_EVERY_S)):
        inside = np.diff(np.clip(edges, start, start + chance.uniform(*BURST_S))) / np.diff(edges)
        pressure = np.maximum(pressure, inside * chance.uniform(*BURST_PRESSURE))
    return pressure * chance.normal(1, 0.08, len(pressure))
