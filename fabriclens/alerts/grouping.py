"""Which episodes share one root cause. Each gets keys; those with a key in common belong together."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fabriclens.alerts.heartbeats import Heartbeats
from fabriclens.correlator.topology.graph import Port, Topology
from fabriclens.model.answers.alerts import TELEMETRY_LOST
from fabriclens.model.answers.reports import Episode
from fabriclens.model.causes import CABLE_CAUSES, Cause, traits_of

TOGETHER_S = 90  # Neighbours tell of one event at their own polls.
DOWN_SHARE = 0.75  # Of its links. A device that lost this many at once is down, as some falls go unreported.


def is_infrastructure(episode: Episode) -> bool:
    """Trouble on all of a job's hosts alike has no location, and may come from how the job was started."""
    alert_per = traits_of(episode.cause).alert_per
    return bool(episode.location) if alert_per == "host_else_job" else alert_per != "job"


def ports_of(episode: Episode) -> list[Port]:
    ends = (episode.location, episode.peer)
    return [Port(end.device, end.port) for end in ends if end and end.device and end.port]


def root_of(episode: Episode) -> str:
    """A cable is one root whichever way it fails, and a host's GPUs share their cooling and power."""
    place = episode.location
    if episode.cause in CABLE_CAUSES:
        parts = ["cable", *sorted(map(str, ports_of(episode)))]
    elif not is_infrastructure(episode):
        parts = [episode.cause, *(victim.job for victim in episode.victims[:1])]
    elif episode.cause == TELEMETRY_LOST:
        # A device that falls silent again is another event.
        parts = [episode.id]
    elif traits_of(episode.cause).alert_per == "port" or not place:
        parts = [episode.cause, str(place or "")]
    else:
        parts = [episode.cause, place.device or ""]
    return json.dumps(parts)


@dataclass(frozen=True)
class Outage:
    device: str
    start: float

    @property
    def root(self) -> str:
        return json.dumps(["device", self.device])


def find_outages(episodes: Sequence[Episode], topology: Topology, heartbeats: Heartbeats) -> list[Outage]:
    """Devices that lost their links all at once."""
    falls = defaultdict(list)
    for episode in episodes:
        for port in ports_of(episode) if episode.cause == Cause.LINK_DOWN else ():
            falls[port.device].append((episode.start.timestamp(), port))
    candidates = []
    for device, times in falls.items():
        for start, ports in _together(sorted(times)):
            # Only a neighbour that reports could have told of its link.
            reported = ports | {
                port for port in topology.ports_of(device) if heartbeats.reports(topology.peers[port].device)
            }
            if len(ports) >= max(2, DOWN_SHARE * len(reported)) and _is_its_own(device, ports, topology):
                candidates.append((len(ports), len(ports) / len(reported), Outage(device, start), ports))
    outages: list[Outage] = []
    for _, _, outage, ports in sorted(candidates, key=lambda candidate: candidate[:2], reverse=True):
        known = {other.device for other in outages if abs(other.start - outage.start) <= TOGETHER_S}
        if sum(port not in topology.peers or topology.peers[port].device not in known for port in ports) > 1:
            outages.append(outage)
    return outages


def _together(falls: list[tuple[float, Port]]) -> Iterator[tuple[float, set[Port]]]:
    start, ports = falls[0][0], set[Port]()
    for time, port in falls:
        if time - start > TOGETHER_S:
            yield start, ports
            start, ports = time, set()
        ports.add(port)
    yield start, ports


def _is_its_own(device: str, fallen: set[Port], topology: Topology) -> bool:
    """A switch that keeps its uplinks is not the cause of hosts that lost their power."""
    uplinks = [port for port in topology.ports_of(device) if not topology.faces_host(port)]
    return device in topology.hosts or not uplinks or not fallen.isdisjoint(uplinks)


def ties(
    episodes: Sequence[Episode], outages: Sequence[Outage], topology: Topology
) -> Iterator[tuple[str, str]]:
    """Pairs of roots that are one."""
    at_device = defaultdict(list)
    for episode in episodes:
        ends = (episode.location, episode.peer if episode.cause in CABLE_CAUSES else None)
        for device in {end.device for end in ends if end}:
            at_device[device].append(episode)
    around = {
        o: {o.device, *(topology.peers[p].device for p in topology.ports_of(o.device))} for o in outages
    }
    for outage in outages:
        cut_off = [e for d in around[outage] & topology.hosts for e in at_device[d] if _is_silence(e)]
        for episode in (*at_device[outage.device], *cut_off):
            if abs(episode.start.timestamp() - outage.start) <= TOGETHER_S:
                yield outage.root, root_of(episode)
    for one, other in itertools.combinations(outages, 2):
        if abs(one.start - other.start) <= TOGETHER_S and not around[one].isdisjoint(around[other]):
            yield one.root, other.root
    silences = sorted(filter(_is_silence, episodes), key=lambda episode: episode.start)
    for earlier, later in itertools.pairwise(silences):
        if (later.start - earlier.start).total_seconds() <= TOGETHER_S:
            yield root_of(earlier), root_of(later)
    for silence in silences:
        # A host with one cable cannot be told from that cable.
        for episode in at_device[silence.location.device if silence.location else None]:
            apart_s = abs((episode.start - silence.start).total_seconds())
            if episode.cause == Cause.LINK_DOWN and apart_s <= TOGETHER_S:
                yield root_of(silence), root_of(episode)


def placings(vague: Sequence[Episode], episodes: Sequence[Episode]) -> Iterator[tuple[str, str]]:
    """A loss or a queue may slow a job before its place is known. Pairs its root with that place's."""
    for episode in vague:
        jobs = {victim.job for victim in episode.victims}
        for other in episodes:
            overlaps = other.start <= episode.end and other.end >= episode.start
            same = other.cause == episode.cause and any(victim.job in jobs for victim in other.victims)
            if other.location and overlaps and same:
                yield root_of(episode), root_of(other)


def is_vague(episode: Episode) -> bool:
    return episode.cause in (*CABLE_CAUSES, Cause.CONGESTION) and not episode.location


def _is_silence(episode: Episode) -> bool:
    return episode.cause == TELEMETRY_LOST
