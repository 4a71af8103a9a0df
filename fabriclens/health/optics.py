"""Links that get worse before they lose a packet: FEC repairs ever more, or the light fades."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.views.topology_report import MIN_OF_A_KIND
from fabriclens.health.nics import Nics
from fabriclens.health.node_report import NodeReport
from fabriclens.health.peer_baseline import family
from fabriclens.model import units
from fabriclens.store.queries.optics import Optic, read_optics

# Before the window. A link that changed once, as with a longer fibre, is thus left alone after a day.
LOOK_BACKS_S, PAST_S = (1800, 6 * 3600, 24 * 3600), 600
# A sound link's error rate moves severalfold with its temperature, and differs more from its neighbour's.
FEC_RISE_FACTOR, FEC_OVER_PEERS_FACTOR = 30, 10
MIN_CORRECTED_PER_BIT = 1e-9  # five orders of magnitude short of what FEC can repair
FADE_DB, BELOW_PEERS_DB = 3, 2  # modules measure their light only to a decibel or two

_End = tuple[Port, str]
"""With the source that reports it."""


def check_optics(nics: Nics, reports: Mapping[str, NodeReport]) -> None:
    """Only a warning: such a link still carries every packet."""
    peers, start = nics.topology.peers, nics.cluster.start
    nic_of = {peers[nic]: nic for nic in nics.ports if nic in peers} | {nic: nic for nic in nics.ports}
    now = _read(nics, nic_of, start, nics.cluster.end)
    usual_fec = _medians(now, lambda optic: optic.corrected_per_s)
    usual_light = _medians(now, lambda optic: optic.light_mw)
    noisy = {end for end in now if _is_noisy(nics, nic_of[end[0]], now[end], usual_fec.get(_kind(end)))}
    dim = {end for end in now if _db(usual_light.get(_kind(end)), now[end].light_mw) >= BELOW_PEERS_DB}
    found: dict[Port, dict[str, str]] = defaultdict(dict)
    # Most checks find no link that stands out, and read no past.
    for back_s in LOOK_BACKS_S if noisy or dim else ():
        until, ago = max(0, start - back_s), units.duration(back_s)
        for end, then in _read(
            nics, {port for port, _ in noisy | dim}, max(0, until - PAST_S), until
        ).items():
            port, said = end[0], found[nic_of[end[0]]]
            if end in noisy and _has_climbed(then, now[end]):
                rate, was = (units.number(optic.corrected_per_s or 0) for optic in (now[end], then))
                said.setdefault("fec", f"FEC at {port} repairs {rate} errors/s ({was}/s {ago} earlier)")
            if end in dim and (fade := _db(then.light_mw, now[end].light_mw)) >= FADE_DB:
                said.setdefault("light", f"the light at {port} is {fade:.1f} dB weaker than {ago} earlier")
    for nic, said in sorted(found.items()):
        if said:
            signs = ", and ".join(said.values())
            text = f"the link {nics.name(nic)} is getting worse, unlike its peers: {signs}"
            reports[nic.device].fail("link_fading", nic.name, text, "warning")


def _read(nics: Nics, ports: Collection[Port], start: float, end: float) -> dict[_End, Optic]:
    cluster, names = nics.cluster, nics.cluster.fabric.names
    devices = names.device_spellings({port.device for port in ports})
    rows = read_optics(cluster.engine, cluster.name, devices, start, end)
    return {(port, row.source): row for row in rows if (port := names.port(row.device, row.port)) in ports}


def _kind(end: _End) -> tuple[str, str]:
    """One device counts bits, and another blocks."""
    return family(end[0].device), end[1]


def _medians(
    optics: Mapping[_End, Optic], value_of: Callable[[Optic], float | None]
) -> dict[tuple[str, str], float]:
    groups = defaultdict(list)
    for end, optic in optics.items():
        if (value := value_of(optic)) is not None:
            groups[_kind(end)].append(value)
    return {
        kind: statistics.median(values) for kind, values in groups.items() if len(values) >= MIN_OF_A_KIND
    }


def _is_noisy(nics: Nics, nic: Port, optic: Optic, usual_per_s: float | None) -> bool:
    """A line carries bits at its full speed, and FEC repairs them, also while it is idle."""
    gbps = (nic in nics.last and nics.last[nic].gbps) or nics.topology.nominal_gbps.get(nic)
    if not gbps or not optic.corrected_per_s or usual_per_s is None:
        return False
    return optic.corrected_per_s >= max(
        MIN_CORRECTED_PER_BIT * gbps * 1e9, FEC_OVER_PEERS_FACTOR * usual_per_s
    )


def _has_climbed(then: Optic, now: Optic) -> bool:
    """By more than a rise in traffic could explain."""
    if then.corrected_per_s is None or now.corrected_per_s is None:
        return False
    busier = (now.received_bytes_per_s or 0) / (then.received_bytes_per_s or math.inf)
    return now.corrected_per_s >= FEC_RISE_FACTOR * max(1, busier) * then.corrected_per_s


def _db(brighter_mw: float | None, dimmer_mw: float | None) -> float:
    return 10 * math.log10(brighter_mw / dimmer_mw) if brighter_mw and dimmer_mw else 0
