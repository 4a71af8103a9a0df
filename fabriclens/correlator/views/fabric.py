"""The fabric's links under one measure at one time, and one port through time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.correlator.jobs.placement import StepPlacement
from fabriclens.correlator.jobs.runs import Run
from fabriclens.correlator.telemetry.counters import LOAD_MEASURES, PortCounters
from fabriclens.correlator.telemetry.link_traffic import LinkTraffic
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.timegrid import TimeGrid, first_known, overlap
from fabriclens.correlator.topology.graph import Port, Topology
from fabriclens.correlator.views.panels import Panel, port_panels
from fabriclens.correlator.window import ASSUMED_INTERVAL_S
from fabriclens.model.answers.verdict import Basis
from fabriclens.model.errors import NotFoundError
from fabriclens.model.grouping import grouped
from fabriclens.store.queries.series import PORT_MEASURES, read_interval

MAX_POINTS = 720
# Long enough to hold a sample of a switch that is polled once a minute.
MOMENT_S = 60
# Flows are sampled over the whole range, so only a step that fills this much of it is judged by them.
MIN_FILLED_SHARE = 0.9


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    bands: tuple[float, ...]
    """Where each colour after the first begins."""
    counters: tuple[str, ...]
    of: Callable[[PortCounters, Sequence[Port]], Floats]


def _discards(counters: PortCounters, ports: Sequence[Port]) -> Floats:
    return np.fmax(counters.own("tx_discards", ports), counters.far_end("rx_discards", ports))


def _speed_lost(counters: PortCounters, ports: Sequence[Port]) -> Floats:
    gbps, topology = counters.gbps(ports), counters.topology
    nominal = np.array([topology.nominal_gbps.get(port, np.nan) for port in ports]).reshape(-1, 1)
    lost: Floats = 100 * np.maximum(0, 1 - first_known(gbps / nominal, np.where(gbps == 0, 0, np.nan)))
    return lost


_PAUSES = ("pause_sent_s", "pause_received_s")
_FRAMES = ("pause_sent_frames", "pause_received_frames")
MEASURES: Mapping[str, Measure] = {
    "load": Measure("Load", "%", (40, 65, 85), LOAD_MEASURES, lambda c, p: 100 * c.load(p)),
    "ecn": Measure(
        "ECN marks", "per s", (1e3, 1e4, 1e5), ("ecn_marked",), lambda c, p: c.own("ecn_marked", p)
    ),
    "paused": Measure("Paused", "% of time", (0.5, 5, 20), _PAUSES, lambda c, p: 100 * c.paused(p)),
    "pauses": Measure("Pause frames", "per s", (10, 300, 3000), _FRAMES, PortCounters.pause_frames),
    "waits": Measure(
        "Credit waits", "ticks per s", (1e6, 1e7, 5e7), ("xmit_wait",), lambda c, p: c.own("xmit_wait", p)
    ),
    "errors": Measure(
        "Damaged frames", "per s", (0.01, 1, 100), ("rx_errors",), lambda c, p: c.far_end("rx_errors", p)
    ),
    "discards": Measure("Discards", "per s", (0.01, 10, 1000), ("tx_discards", "rx_discards"), _discards),
    "speed": Measure("Speed lost", "%", (1, 40, 90), ("gbps",), _speed_lost),
}


def measure_links(
    cluster: ClusterSnapshot, topology: Topology, ports: Sequence[Port], measure: Measure, at: float
) -> dict[Port, float]:
    """Each directed link's mean over the minute before. NaN where it was not measured."""
    grid = TimeGrid.even(max(0, at - MOMENT_S), max(1, at), MOMENT_S, 1)
    counters = PortCounters(
        grid, topology, lambda wanted: cluster.switches.read_as_stamped(wanted, grid, measure.counters)
    )
    return dict(zip(ports, measure.of(counters, ports)[:, 0].tolist(), strict=True))


@dataclass(frozen=True)
class Tenant:
    run: Run
    basis: Basis
    outward: bool
    inward: bool


@dataclass(frozen=True)
class PortView:
    port: Port
    peer: Port | None
    gbps: float | None
    panels: list[Panel]
    tenants: list[Tenant]


def view_port(cluster: ClusterSnapshot, device: str, name: str) -> PortView:
    fabric, span = cluster.fabric, (cluster.start, cluster.end)
    topology, port = fabric.last_known(*span), fabric.names.port(device, name)
    peer = topology.peers.get(port)
    ends = [port, peer] if peer else [port]
    spellings = fabric.names.device_spellings([end.device for end in ends])
    interval_s = read_interval(cluster.engine, cluster.name, spellings, *span) or ASSUMED_INTERVAL_S
    grid = TimeGrid.even(*span, interval_s, MAX_POINTS)
    counters = PortCounters(
        grid, topology, lambda ports: cluster.read_ports(ports, grid, list(PORT_MEASURES))
    )
    panels = port_panels(counters, grid.edges, ends)
    if not peer and not panels:
        raise NotFoundError(f"no cable or sample of {port} is known in this time")
    return PortView(port, peer, topology.nominal_gbps.get(port), panels, _tenants(cluster, topology, ends))


def _tenants(cluster: ClusterSnapshot, topology: Topology, ends: Sequence[Port]) -> list[Tenant]:
    span = (cluster.start, cluster.end)
    below = topology.hosts_below(ends[0])
    near = cluster.placements if below is None else cluster.placements_on(below)
    steps = [it for it in near if len(it.hosts) > 1 and overlap(span, (it.start, it.end))]
    if not steps:
        return []
    grid = TimeGrid.even(*span, 1, 1)
    traffic = LinkTraffic(cluster, steps[0], grid, topology, cluster.fabric.epochs(*span))
    always, by_job = grid.mask([span]), grouped((step.job, step) for step in steps)

    def basis_of(port: Port, step: StepPlacement) -> Basis | None:
        if overlap(span, (step.start, step.end)) >= MIN_FILLED_SHARE * (span[1] - span[0]):
            return traffic.basis(port, always, step)
        exposure = traffic.exposure(always, step, every_epoch=True)
        return "routed" if port in exposure.certain else "possible" if port in exposure.shares else None

    tenants = []
    for run in cluster.runs:
        own = [step for step in by_job[run.job] if run.start <= step.start < run.end]
        ways = [{basis_of(end, step) for step in own} - {None} for end in ends]
        if basis := next((b for b in get_args(Basis) if any(b in way for way in ways)), None):
            tenants.append(Tenant(run, basis, bool(ways[0]), any(ways[1:])))
    return tenants
