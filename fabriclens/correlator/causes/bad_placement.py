"""Ranks are ordered so that traffic climbs to the spines needlessly, and fills the links there."""

from collections.abc import Iterator

import networkx as nx
import numpy as np

from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds
from fabriclens.correlator.jobs.placement import rank_ports
from fabriclens.correlator.timegrid import quantile
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.causes import Cause

NEEDLESS_FACTOR = 2.0  # Times the crossings between leaves that an order by switch needs.
# An untidy order costs nothing until the uplinks are much fuller than the NICs. Hashing alone can
# make one uplink so, hence their median.
FULL_LOAD_SHARE, FULLER_FACTOR = 0.6, 1.8
MAX_PEERS = 2  # Where ranks have more peers than this, no order keeps the traffic local.
MAX_CARRIED_FACTOR = 1.1  # Uplinks that carry more than the job sends are filled by others.


@finds(Cause.BAD_PLACEMENT, order=150)
def find(window: StepWindow) -> Iterator[Suspect]:
    placement, topology = window.placement, window.topology
    leaves = {
        rank: topology.peers[nic].device
        for rank, placed in placement.by_rank.items()
        for nic in rank_ports(placed, topology)[:1]
        if nic in topology.peers
    }
    rings = nx.DiGraph([pair for pair in placement.connections if pair[0] in leaves and pair[1] in leaves])
    if not rings or max(degree for _, degree in rings.out_degree()) > MAX_PEERS:
        return
    crossing = sum(leaves[source] != leaves[target] for source, target in rings.edges)
    needed = 0.0
    for ring in nx.weakly_connected_components(rings):
        spanned = len({leaves[rank] for rank in ring})
        needed += spanned * rings.subgraph(ring).number_of_edges() / len(ring) if spanned > 1 else 0
    uplinks = [p for p in window.ports if p.device in set(leaves.values()) and not topology.faces_host(p)]
    if crossing < NEEDLESS_FACTOR * max(needed, 1) or not uplinks:
        return
    counters, grid = window.counters, window.grid
    above, below = (
        float(quantile(grid.mean(counters.load(ports), window.quiet), share))
        for ports, share in ((uplinks, 0.5), (window.nics, 1))
    )
    own = np.nansum(grid.mean(counters.sent(window.nics), window.quiet))
    if (
        above >= max(FULL_LOAD_SHARE, FULLER_FACTOR * below)
        and np.nansum(grid.mean(counters.sent(uplinks), window.quiet)) <= MAX_CARRIED_FACTOR * own
    ):
        explanation = Explanation(
            [
                f"{crossing} of its connections cross between leaf switches (an order by "
                f"switch needs {needed:.0f})",
                f"its uplinks were {units.percent(above)} full, its NICs {units.percent(below)}",
            ],
            "Number the ranks switch by switch (Slurm's topology/tree with --distribution=block), "
            "and check the cabling.",
        )
        share = above - max(below, above * needed / crossing)
        yield Suspect(
            Cause.BAD_PLACEMENT, None, grid.always, lambda _: explanation, severe=True, steady_share=share
        )
