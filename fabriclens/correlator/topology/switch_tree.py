"""The compute network as a tree, which is all that a scheduler can use."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

from fabriclens.correlator.topology.graph import Topology
from fabriclens.model.answers.topology_report import Branch
from fabriclens.model.grouping import grouped

Member = TypeVar("Member")


def compute_tree(topology: Topology, names: Mapping[str, Sequence[str]]) -> list[Branch]:
    """`names` stand in for the hosts that have them."""
    leaves = {
        host: frozenset(
            topology.peers[nic].device for nic in topology.compute_ports(host) if nic in topology.peers
        )
        - topology.hosts
        for host in sorted(topology.hosts)
    }
    level = [
        Branch(switches=sorted(switches), hosts=[name for host in hosts for name in names.get(host, [host])])
        for switches, hosts in _grouped([(own, host) for host, own in leaves.items() if own])
    ]
    roots, tier = [], 1
    while len(level) > 1:
        tier += 1
        above = [(_switches_at(topology, tier, branch), branch) for branch in level]
        roots += [branch for switches, branch in above if not switches]
        parents = _grouped([(switches, branch) for switches, branch in above if switches])
        level = [Branch(switches=sorted(switches), branches=below) for switches, below in parents]
    # Leaves may be cabled to each other, or share only some spines.
    parts = grouped(
        (min(min(topology.islands[switch].switches) for switch in root.switches), root)
        for root in (*roots, *level)
    )
    return [
        own[0] if len(own) == 1 else Branch(switches=[], branches=own) for _, own in sorted(parts.items())
    ]


def _switches_at(topology: Topology, tier: int, below: Branch) -> frozenset[str]:
    return frozenset(s for own in below.switches for s in topology.graph[own] if topology.tiers[s] == tier)


def _grouped(members: list[tuple[frozenset[str], Member]]) -> list[tuple[frozenset[str], list[Member]]]:
    """By the switches that they hang on. One with a cable missing or astray goes with most of its cables."""
    counts = Counter(switches for switches, _ in members)
    home: dict[frozenset[str], frozenset[str]] = {}
    owners: dict[str, frozenset[str]] = {}
    for switches in sorted(counts, key=lambda group: (-counts[group], -len(group), sorted(group))):
        votes = Counter(owners[switch] for switch in switches if switch in owners)
        home[switches] = next((group for group, n in votes.most_common(1) if n > len(switches) / 2), switches)
        owners |= {switch: switches for switch in switches - owners.keys() if home[switches] == switches}
    groups = grouped((home[switches], member) for switches, member in members)
    return sorted(groups.items(), key=lambda group: sorted(group[0]))
