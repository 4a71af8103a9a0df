"""Simulated fabrics: leaf-spine, rail-optimised and three-tier, with planes and bonds."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import networkx as nx

Path = tuple[int, ...]
"""The directed links of a route, each as the number of the port that it leaves through."""


@dataclass(frozen=True)
class Design:
    hosts: int = 16
    nics: int = 2
    gpus: int = 4
    hosts_per_leaf: int = 4
    spines: int = 4
    rails: bool = False
    """Each NIC of a host has a leaf of its own."""
    pods: int = 1
    """More than one adds a core tier."""
    planes: int = 1
    bonded: bool = False
    """Each NIC is a bond of two ports on two leaves."""
    management: bool = False
    gbps: float = 400
    technology: Literal["dcqcn", "pfc", "infiniband"] = "dcqcn"
    routing: Literal["ecmp", "static", "adaptive"] = "ecmp"


class SimFabric:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.hosts = [f"gpu{number + 1:03d}" for number in range(design.hosts)]
        self.ports: list[tuple[str, str]] = []
        self.gbps: list[float] = []
        self.plane: list[int | None] = []
        """None on the management network."""
        self.members: dict[tuple[int, int], list[int]] = {}
        """The ports of each (host, NIC)."""
        self._graph: nx.DiGraph[str] = nx.DiGraph()
        self._used: Counter[str] = Counter()
        self._paths: dict[tuple[str, str], list[Path]] = {}
        self._build()

    @staticmethod
    def peer(port: int) -> int:
        return port ^ 1

    def device(self, port: int) -> str:
        return self.ports[port][0]

    def on_host(self, port: int) -> bool:
        return self.device(port).startswith("gpu")

    def nic_name(self, nic: int) -> str:
        return f"bond{nic}" if self.design.bonded else f"mlx5_{nic}"

    def address(self, host: int, nic: int) -> str:
        return f"10.{20 + nic}.{host // 250}.{host % 250 + 1}"

    def paths(self, source: int, target: int) -> list[Path]:
        """Every shortest way from one host port to another."""
        ends = (self.device(self.peer(source)), self.device(self.peer(target)))
        if ends not in self._paths:
            self._paths[ends] = [
                tuple(self._graph.edges[hop]["port"] for hop in itertools.pairwise(route))
                for route in nx.all_shortest_paths(self._graph, *ends)
            ]
        return [(source, *middle, self.peer(target)) for middle in self._paths[ends]]

    def _build(self) -> None:
        design = self.design
        groups = math.ceil(design.hosts / design.hosts_per_leaf)
        leaves: dict[tuple[int, ...], str] = {}
        for (host, name), nic in itertools.product(enumerate(self.hosts), range(design.nics)):
            group, plane = host // design.hosts_per_leaf, nic % design.planes
            self.members[host, nic] = []
            for member in range(2 if design.bonded else 1):
                key = (plane, group * design.pods // groups, group, nic if design.rails else 0, member)
                leaf = leaves.setdefault(key, f"leaf{len(leaves) + 1:02d}")
                port = f"eth{2 * nic + member}" if design.bonded else self.nic_name(nic)
                self.members[host, nic].append(self._cable(name, leaf, plane, port))
        spines: dict[tuple[int, int, int], str] = {}
        for ((plane, pod, *_), leaf), column in itertools.product(leaves.items(), range(design.spines)):
            self._join(leaf, spines.setdefault((plane, pod, column), f"spine{len(spines) + 1:02d}"), plane)
        for ((plane, _, column), spine), core in itertools.product(
            spines.items(), range(2 * (design.pods > 1))
        ):
            self._join(spine, f"core{(plane * design.spines + column) * 2 + core + 1:02d}", plane)
        for name in self.hosts if design.management else ():
            self._cable(name, "mgmt01", None, "eno1")

    def _join(self, lower: str, upper: str, plane: int) -> None:
        port = self._cable(lower, upper, plane)
        self._graph.add_edge(lower, upper, port=port)
        self._graph.add_edge(upper, lower, port=self.peer(port))

    def _cable(self, lower: str, upper: str, plane: int | None, lower_port: str | None = None) -> int:
        for device, port in ((lower, lower_port), (upper, None)):
            self._used[device] += 1
            self.ports.append((device, port or f"swp{self._used[device]}"))
            self.gbps.append(10 if plane is None else self.design.gbps)
            self.plane.append(plane)
        return len(self.ports) - 2
