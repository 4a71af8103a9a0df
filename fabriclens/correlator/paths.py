"""Which directed links carry a job's traffic.

Paths are never listed. Traffic is poured through the switch graph once per group of destinations
that are routed alike, so the work grows with switches, not with pairs of ranks.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import networkx as nx
import numpy as np

from fabriclens.correlator.grid import Mask
from fabriclens.correlator.routes import NextHops
from fabriclens.correlator.topology import Label, Port, Topology
from fabriclens.store.series import Floats

MOST_HOPS = 12


@dataclass(frozen=True)
class Demand:
    """Traffic spread evenly from every source to every target."""

    sources: tuple[Port, ...]
    targets: tuple[Port, ...]
    weight: float
    known: bool
    """False where it is only assumed that these talk to each other."""


@dataclass(frozen=True)
class Exposure:
    shares: Mapping[Port, float] = field(default_factory=dict)
    """Each link that the traffic may cross, with the share of it expected there."""
    certain: frozenset[Port] = frozenset()
    """Links that some of it has no way around."""


class _Plane:
    """The switches of one network and plane. Hosts are left out, so no path runs through one."""

    def __init__(self, topology: Topology, label: Label) -> None:
        self.ports = [
            port
            for port, peer in sorted(topology.peers.items())
            if port.device not in topology.hosts
            and peer.device not in topology.hosts
            and (not topology.labels or label.allows(topology.label(port)))
        ]
        self._topology = topology
        self._position = {port: position for position, port in enumerate(self.ports)}
        self.index = {name: i for i, name in enumerate(sorted(set(topology.graph) - topology.hosts))}
        self._tail = np.array([self.index[port.device] for port in self.ports], np.int64)
        self._head = np.array([self.index[topology.peers[port].device] for port in self.ports], np.int64)
        self._graph: nx.Graph[int] = nx.Graph(zip(self._tail.tolist(), self._head.tolist(), strict=True))
        self._graph.add_nodes_from(self.index.values())
        self._distances: dict[str, Floats] = {}

    def distances(self, switch: str) -> Floats:
        if switch not in self._distances:
            self._distances[switch] = np.full(len(self.index), np.inf)
            for hops, layer in enumerate(nx.bfs_layers(self._graph, [self.index[switch]])):
                self._distances[switch][layer] = hops
        return self._distances[switch]

    def pour(self, amount: Floats, known: Mask, leaf: str, next_hops: NextHops) -> tuple[Floats, Mask]:
        """Send an amount from each switch to the leaf. Returns each link's load and whether it is certain."""
        links = np.flatnonzero(self._usable(leaf, next_hops))
        tail, head = self._tail[links], self._head[links]
        choices = np.bincount(tail, minlength=len(self.index))[tail]
        load, certain = np.zeros(len(self.ports)), np.zeros(len(self.ports), bool)
        for _ in range(MOST_HOPS):
            moved, forced = amount[tail] / choices, known[tail] & (choices == 1)
            if not moved.any():
                break
            load[links] += moved
            certain[links] |= forced
            amount = np.bincount(head, moved, len(self.index)).astype(np.float64)
            known = np.bincount(head[forced], minlength=len(self.index)) > 0
        return load, certain

    def _usable(self, leaf: str, next_hops: NextHops) -> Mask:
        """The routed links of switches that have a route; every shortest way elsewhere."""
        distance = self.distances(leaf)
        usable: Mask = distance[self._head] < distance[self._tail]
        routed = [
            self._position[member]
            for device, names in next_hops.items()
            if device != leaf and device not in self._topology.adaptive
            for name in names
            for member in self._topology.members(Port(device, name))
            if member in self._position
        ]
        usable[np.isin(self._tail, self._tail[routed])] = False
        usable[routed] = True
        return usable


class Router:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self._planes: dict[Label, _Plane] = {}

    def expose(self, demands: Iterable[Demand]) -> Exposure:
        topology = self.topology
        loads: dict[Port, float] = defaultdict(float)
        # By destination group: the amount that enters at each leaf, and whether that is known.
        entering: dict[
            tuple[Label, str, tuple[tuple[int, int, int], ...]], dict[str, tuple[float, bool]]
        ] = {}
        total = 0.0
        for demand in demands:
            total += demand.weight
            sources, targets = self._by_leaf(demand.sources), self._by_leaf(demand.targets)
            pairs = [(s, t) for s in sources for t in targets if self._connects(s, t)]
            unit = demand.weight / max(1, sum(len(sources[s]) * len(targets[t]) for s, t in pairs))
            sent: dict[tuple[Label, str], float] = defaultdict(float)
            senders = defaultdict(list)
            for source, target in pairs:
                sent[source] += unit * len(targets[target])
                senders[target].append(source)
            for source, amount in sent.items():
                for port in sources[source]:
                    loads[port] += amount
            for target, feeding in senders.items():
                groups: dict[tuple[tuple[int, int, int], ...], int] = defaultdict(int)
                for port in targets[target]:
                    loads[topology.peers[port]] += unit * sum(len(sources[source]) for source in feeding)
                    groups[topology.routes.matches(topology.addresses_of(port))] += 1
                for matches, size in groups.items():
                    group = entering.setdefault((*target, matches), {})
                    for source in feeding:
                        amount, known = group.get(source[1], (0.0, False))
                        group[source[1]] = (
                            amount + unit * size * len(sources[source]),
                            known or demand.known,
                        )
        certain = set(loads)
        poured: dict[Label, tuple[Floats, Mask]] = {}
        for (label, leaf, matches), group in entering.items():
            plane = self._plane(label)
            if leaf not in plane.index:
                continue
            amounts, sure = np.zeros(len(plane.index)), np.zeros(len(plane.index), bool)
            for switch, (amount, known) in group.items():
                amounts[plane.index[switch]], sure[plane.index[switch]] = amount, known
            load, forced = plane.pour(amounts, sure, leaf, topology.routes.next_hops(matches))
            poured[label] = (
                (load + poured[label][0], forced | poured[label][1]) if label in poured else (load, forced)
            )
        for label, (load, forced) in poured.items():
            ports = self._plane(label).ports
            for position in np.flatnonzero(load):
                loads[ports[position]] += float(load[position])
            certain.update(ports[position] for position in np.flatnonzero(forced))
        return Exposure({port: load / total for port, load in sorted(loads.items())}, frozenset(certain))

    def _plane(self, label: Label) -> _Plane:
        if label not in self._planes:
            self._planes[label] = _Plane(self.topology, label)
        return self._planes[label]

    def _by_leaf(self, nics: Iterable[Port]) -> dict[tuple[Label, str], list[Port]]:
        groups = defaultdict(list)
        for nic in nics:
            if peer := self.topology.peers.get(nic):
                groups[self.topology.label(nic), peer.device].append(nic)
        return groups

    def _connects(self, source: tuple[Label, str], target: tuple[Label, str]) -> bool:
        if not source[0].allows(target[0]):
            return False
        plane = self._plane(target[0])
        if source[1] not in plane.index or target[1] not in plane.index:
            # Hosts cabled back to back.
            return source[1] in self.topology.hosts and target[1] in self.topology.hosts
        return bool(plane.distances(target[1])[plane.index[source[1]]] < np.inf)
