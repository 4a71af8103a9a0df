"""Counters as curves to draw, each with its unit. NaN means not measured."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.correlator.telemetry.counters import PortCounters
from fabriclens.correlator.timegrid import quantile
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model.answers.verdict import Location
from fabriclens.model.records import GPU_SAMPLES, HOST_SAMPLES, PORT_SAMPLES, Column, Unit
from fabriclens.model.units import BYTES_PER_GBIT

Curves = dict[str, Floats]
# By a column's unit: the unit that it is drawn in, and the factor to that. Counters come per second.
_COUNTER_AXES: dict[Unit, tuple[str, float]] = {
    "bytes": ("Gb/s", 1 / BYTES_PER_GBIT),
    "s": ("% of time", 100),
    "ticks": ("ticks per s", 1),
    "times": ("per min", 60),
}
_GAUGE_AXES: dict[Unit, tuple[str, float]] = {
    "bytes": ("MB", 1e-6),
    "s": ("ms", 1000),
    "share": ("% of time", 100),
}
# What the port sends comes first, and the pauses of one direction stand together.
_PORT_COLUMNS = PORT_SAMPLES.in_order(
    "tx_bytes peak_tx_gbps ecn_marked queue_max_bytes pause_received_s pause_received_frames pause_sent_s"
)


@dataclass(frozen=True)
class Panel:
    measure: str
    title: str
    unit: str
    edges: Floats
    curves: Curves

    @property
    def is_flat(self) -> bool:
        """All its curves hold one value throughout."""
        values = np.concatenate(list(self.curves.values()))
        return bool(np.ptp(values[np.isfinite(values)]) <= 1e-6 * np.nanmax(np.abs(values)))


def _panels(columns: Iterable[Column], edges: Floats, read: Callable[[str], Curves]) -> Iterator[Panel]:
    for column in columns:
        if column.chart and (curves := _measured(read(column.name))):
            axes, plain = (_COUNTER_AXES, "per s") if column.is_counter else (_GAUGE_AXES, column.unit)
            unit, scale = axes.get(column.unit, (plain, 1))
            yield Panel(column.name, column.chart, unit, edges, {k: v * scale for k, v in curves.items()})


def _measured(curves: Curves) -> Curves:
    return {label: values for label, values in curves.items() if np.isfinite(values).any()}


def port_panels(counters: PortCounters, edges: Floats, ends: list[Port]) -> list[Panel]:
    def by_end(rows: Floats) -> Curves:
        return dict(zip(map(str, ends), rows, strict=True))

    def read(name: str) -> Curves:
        return by_end(counters.sent(ends) if name == "tx_bytes" else counters.own(name, ends))

    load = _measured(by_end(100 * counters.load(ends)))
    panels = list(_panels(_PORT_COLUMNS, edges, read))
    return [Panel("load", "Load", "% of link speed", edges, load), *panels] if load else panels


def place_panels(window: StepWindow, place: Location | None) -> list[Panel]:
    """A host or GPU is shown beside the step's typical one."""
    edges, place = window.grid.edges, place or Location()
    if place.device and place.port:
        port = Port(place.device, place.port)
        return port_panels(window.counters, edges, [port, *filter(None, [window.topology.peers.get(port)])])
    if place.gpu:
        gauges, kind, others = window.gpus, GPU_SAMPLES, "the job's median GPU"
        rows = [row for row, gpu in enumerate(window.examined_gpus) if gpu == (place.device, place.gpu)]
    else:
        gauges, kind, others = window.hosts, HOST_SAMPLES, "the job's median host"
        rows = [row for row, host in enumerate(window.placement.hosts) if host == place.device]

    def read(name: str) -> Curves:
        return {str(place): gauges[name][row] for row in rows} | {others: quantile(gauges[name], 0.5)}

    return list(_panels(kind.own_columns, edges, read))
