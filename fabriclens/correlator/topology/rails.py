"""Rails: leaves that each take the same NIC of every host."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from fabriclens.correlator.topology.graph import Port, Topology

# Of a leaf's NICs that are named alike, this share must have one name.
DOMINANT, MIN_NICS = 0.6, 3


def _style(name: str) -> str:
    """HCA-2 and mlx5_1 may be the same slot, so only names of one style are compared."""
    return re.sub(r"\d+|(?<=ib)p.*|(?<=en)[psoP].*", "", name)


class Rails:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._nics_of = {
            host: [nic for nic in topology.compute_ports(host) if nic in topology.peers]
            for host in sorted(topology.hosts)
        }
        self._groups: dict[tuple[str, str], list[Port]] = defaultdict(list)
        for nics in self._nics_of.values():
            for nic in nics if len(nics) > 1 else ():
                self._groups[topology.peers[nic].device, _style(nic.name)].append(nic)

    @cached_property
    def _usual(self) -> dict[tuple[str, str], str]:
        """By leaf and style, the NIC that it takes. Empty unless most NICs are cabled so."""
        usual = {}
        for key, nics in self._groups.items():
            name, count = Counter(nic.name for nic in nics).most_common(1)[0]
            if count >= max(MIN_NICS, DOMINANT * len(nics)):
                usual[key] = name
        on_rails, total = sum(len(self._groups[key]) for key in usual), sum(map(len, self._groups.values()))
        return usual if on_rails > total / 2 else {}

    def leaves(self) -> dict[str, list[str]]:
        """By the NIC's name, in the style that most of a leaf's hosts use."""
        names = {
            leaf: self._usual[leaf, style]
            for leaf, style in sorted(self._usual, key=lambda k: len(self._groups[k]))
        }
        rails = defaultdict(list)
        for leaf, name in sorted(names.items()):
            rails[name].append(leaf)
        return dict(sorted(rails.items()))

    def strays(self) -> Iterator[tuple[Port, str]]:
        """Each NIC on another rail's leaf, with the name of those that belong there."""
        rails = set(self._usual.values())
        for key, name in self._usual.items():
            for nic in self._groups[key]:
                own = {other.name for other in self._nics_of[nic.device]}
                # A host that lacks an adapter, or is of another model, numbers its NICs differently.
                alike = any(
                    own == {o.name for o in self._nics_of[n.device]}
                    for n in self._groups[key]
                    if n.name == name
                )
                if nic.name != name and nic.name in rails and alike:
                    yield nic, name
