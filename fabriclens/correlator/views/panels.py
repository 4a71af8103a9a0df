"""Counters as curves to draw, each with its unit. NaN means not measured."""

from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.correlator.telemetry.counters import PortCounters
from fabriclens.correlator.timegrid import quantile
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model.answers.verdict import Location

# measure: (title, unit, scale)
_OF_PORTS = {
    "tx_bytes": ("Sent", "Gb/s", 1 / 125e6),
    "peak_tx_gbps": ("Sent, at the peak of rolled-up minutes", "Gb/s", 1),
    "ecn_marked": ("ECN marks", "per s", 1),
    "queue_max_bytes": ("Deepest queue", "MB", 1e-6),
    "pause_received_s": ("Paused by its peer", "% of time", 100),
    "pause_received_frames": ("Pause frames received", "per s", 1),
    "pause_sent_s": ("Pausing its peer", "% of time", 100),
    "pause_sent_frames": ("Pause frames sent", "per s", 1),
    "xmit_wait": ("Waits for credit", "ticks per s", 1),
    "tx_discards": ("Discards on sending", "per s", 1),
    "rx_discards": ("Discards on receiving", "per s", 1),
    "rx_errors": ("Damaged frames", "per s", 1),
    "link_downs": ("Link falls", "per min", 60),
    "cnp_received": ("CNPs received", "per s", 1),
    "retransmits": ("Retransmits", "per s", 1),
    "gbps": ("Link speed", "Gb/s", 1),
    "pcie_gbps": ("PCIe bandwidth", "Gb/s", 1),
}
_OF_GPUS = {
    "sm_clock_mhz": ("GPU clock", "MHz", 1),
    "temperature_c": ("GPU temperature", "°C", 1),
    "pcie_gbps": ("GPU's PCIe bandwidth", "Gb/s", 1),
}
_OF_HOSTS = {
    "cpu_pressure": ("Waiting for CPU", "% of time", 100),
    "io_pressure": ("Waiting for storage", "% of time", 100),
    "storage_latency_s": ("Storage latency", "ms", 1000),
}


@dataclass(frozen=True)
class Panel:
    measure: str
    title: str
    unit: str
    edges: Floats
    curves: dict[str, Floats]

    @property
    def is_flat(self) -> bool:
        """All its curves hold one value throughout."""
        values = np.concatenate(list(self.curves.values()))
        return bool(np.ptp(values[np.isfinite(values)]) <= 1e-6 * np.nanmax(np.abs(values)))


def _panel(
    measure: str, about: tuple[str, str, float], edges: Floats, curves: dict[str, Floats]
) -> list[Panel]:
    title, unit, scale = about
    known = {label: values * scale for label, values in curves.items() if np.isfinite(values).any()}
    return [Panel(measure, title, unit, edges, known)] if known else []


def port_panels(counters: PortCounters, edges: Floats, ends: list[Port]) -> list[Panel]:
    labels = [str(end) for end in ends]
    panels = _panel(
        "load", ("Load", "% of link speed", 100), edges, dict(zip(labels, counters.load(ends), strict=True))
    )
    for measure, about in _OF_PORTS.items():
        rows = counters.sent(ends) if measure == "tx_bytes" else counters.own(measure, ends)
        panels += _panel(measure, about, edges, dict(zip(labels, rows, strict=True)))
    return panels


def place_panels(window: StepWindow, place: Location | None) -> list[Panel]:
    """A host or GPU is shown beside the step's typical one."""
    edges, layout, place = window.grid.edges, window.layout, place or Location()
    if place.device and place.port:
        port = Port(place.device, place.port)
        return port_panels(window.counters, edges, [port, *filter(None, [window.topology.peers.get(port)])])
    if place.gpu:
        gauges, measures, others = window.gpus, _OF_GPUS, "the job's median GPU"
        rows = [row for row, gpu in enumerate(window.watched_gpus) if gpu == (place.device, place.gpu)]
    else:
        gauges, measures, others = window.hosts, _OF_HOSTS, "the job's median host"
        rows = [row for row, host in enumerate(layout.hosts) if host == place.device]
    panels = []
    for measure, about in measures.items():
        curves = {str(place): gauges[measure][row] for row in rows} | {others: quantile(gauges[measure], 0.5)}
        panels += _panel(measure, about, edges, curves)
    return panels
