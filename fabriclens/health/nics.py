"""The ports that jobs use on each node, with their counters and those of their cables' far ends."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

from fabriclens.arrays import Floats
from fabriclens.correlator.telemetry.counters import PACKET_MEASURES, PortCounters
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.timegrid import TimeGrid
from fabriclens.correlator.topology.graph import Port, Topology
from fabriclens.correlator.topology.networks import MANAGEMENT_SPEED_RATIO
from fabriclens.health.node_report import is_fresh
from fabriclens.health.peer_baseline import family, usual_values
from fabriclens.store.queries.health import LastPort, read_last_ports

BINS = 12  # the window is cut into so many, to tell what lasts from a burst
_MEASURES = (*PACKET_MEASURES, "gbps", "link_downs", "rx_errors", "rx_discards", "retransmits")


@dataclass(frozen=True)
class Nics:
    cluster: ClusterSnapshot
    topology: Topology
    ports: list[Port]
    last: Mapping[Port, LastPort]
    """As their own hosts reported them."""
    grid: TimeGrid
    counters: PortCounters

    def is_fresh(self, port: Port) -> bool:
        last = self.last.get(port)
        return last is not None and is_fresh(last.ts, last.interval_s, self.cluster.end)

    def amounts(self, measure: str, *, far: bool = False) -> Floats:
        """What each port, or its cable's far end, counted in each bin."""
        return (self.counters.far_end if far else self.counters.own)(measure, self.ports) * self.grid.widths

    def name(self, port: Port) -> str:
        peer = self.topology.peers.get(port)
        return f"{port.name} (to {peer})" if peer else port.name


def read_nics(cluster: ClusterSnapshot, hosts: Collection[str]) -> Nics:
    names, topology = cluster.fabric.names, cluster.fabric.last_known(cluster.start, cluster.end)
    rows = read_last_ports(
        cluster.engine, cluster.name, names.device_spellings(hosts), cluster.start, cluster.end
    )
    last = {names.port(row.device, row.port): row for row in rows}
    cabled = {port for host in hosts for port in topology.ports_of(host)}
    used = cabled | _fast_ones({port: row for port, row in last.items() if topology.members(port) == [port]})
    ports = sorted(port for port in used if topology.network(port) != "management")
    # Narrower bins would count one sample as several.
    polls = sorted(row.interval_s for row in last.values())
    grid = TimeGrid.even(cluster.start, cluster.end, polls[len(polls) // 2] if polls else 1, BINS)
    counters = PortCounters(grid, topology, partial(cluster.read_ports, bins=grid, measures=_MEASURES))
    return Nics(cluster, topology, ports, last, grid, counters)


def _fast_ones(last: Mapping[Port, LastPort]) -> set[Port]:
    """Without a cable or a label, a far slower port than the others is taken for management."""
    usual = usual_values(((family(port.device), port.name), row.gbps) for port, row in last.items())
    speeds = {port: usual.get((family(port.device), port.name), row.gbps) for port, row in last.items()}
    fastest: dict[str, float] = defaultdict(float)
    for port, gbps in speeds.items():
        fastest[port.device] = max(fastest[port.device], gbps or 0)
    return {p for p, gbps in speeds.items() if not gbps or gbps > fastest[p.device] / MANAGEMENT_SPEED_RATIO}
