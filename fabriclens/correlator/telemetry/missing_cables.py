"""Cables that no source reports: two ports without a peer, of which one receives what the other sends."""

from collections.abc import Iterable, Sequence

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.telemetry.switch_timings import TRAFFIC, SwitchTimings
from fabriclens.correlator.timegrid import TimeGrid, ratio
from fabriclens.correlator.topology.graph import Port, Topology

MAX_LOOSE_PORTS = 128  # With more, the cabling is unknown rather than incomplete, and too many look alike.
POLLS_PER_BIN, MIN_BINS = 6, 4  # The two ends are polled at different moments, which wide bins even out.
SHORTEST_POLL_S = 10.0
MAX_MISMATCH_SHARE = 0.08  # Of the traffic. It leaves room for the polls' cuts, and for a link's losses.
# A job's NICs carry much the same. A pair is believed only if any other partner fits this many times worse.
RIVAL_FACTOR, MIN_MISMATCH_SHARE = 2.0, 0.01


def infer_cables(switches: SwitchTimings, busy: Iterable[Port]) -> dict[Port, Port]:
    """Each end's peer. `busy` are the ports that carried traffic."""
    topology = switches.topology
    stacked = {*topology.parents.values(), *(it for it in topology.parents if topology.members(it) != [it])}
    ports = sorted(
        port
        for port in set(busy) - topology.peers.keys() - stacked
        if port.device in topology.hosts or port.device in topology.tiers
    )
    if len(ports) > MAX_LOOSE_PORTS or not (fits := _may_be_cabled(ports, topology)).any():
        return {}
    mismatch = np.where(fits, _mismatch(*_traffic(switches, ports)), np.inf)
    partner, (best, rival) = mismatch.argmin(axis=1), np.sort(mismatch, axis=1)[:, :2].T
    sure = (best <= MAX_MISMATCH_SHARE) & (rival > RIVAL_FACTOR * np.maximum(best, MIN_MISMATCH_SHARE))
    mutual = sure & sure[partner] & (partner[partner] == np.arange(len(ports)))
    return {ports[row]: ports[partner[row]] for row in np.flatnonzero(mutual)}


def _may_be_cabled(ports: Sequence[Port], topology: Topology) -> Mask:
    """Neighbouring tiers. Between switches that have a cable, a further pair may be their port channel."""
    tiers = np.array([topology.tiers.get(port.device, 0) for port in ports])
    joined = [[topology.graph.has_edge(one.device, other.device) for other in ports] for one in ports]
    fits: Mask = (np.abs(tiers - tiers[:, None]) == 1) & ~(
        np.array(joined, bool) & (tiers * tiers[:, None] > 0)
    )
    return fits


def _traffic(switches: SwitchTimings, ports: Sequence[Port]) -> tuple[Floats, Floats]:
    timings = switches.of({port.device for port in ports})
    bin_s = POLLS_PER_BIN * max(SHORTEST_POLL_S, *(timing.poll_s for timing in timings.values()))
    grids = [TimeGrid.even(start, end, bin_s, 1000) for start, end in switches.compared_spans]
    laid = [grid.lay(switches.read_ports(ports, grid, TRAFFIC), len(ports)) for grid in grids]
    sent, received = (np.hstack([part[name] for part in laid]) for name in TRAFFIC)
    return sent, received


def _mismatch(sent: Floats, received: Floats) -> Floats:
    """For each pair of ports: by what share of their traffic they disagree, in both directions."""
    apart, both = np.abs(sent[:, None] - received), (sent[:, None] + received) / 2
    differs, carried, bins = (np.nansum(it, axis=2) for it in (apart, both, np.isfinite(apart)))
    share = ratio(differs + differs.T, carried + carried.T)
    return np.where((bins >= MIN_BINS) & np.isfinite(share), share, np.inf)
