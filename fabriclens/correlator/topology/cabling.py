"""The cables through time: as they were discovered, and where nothing was, as they are planned."""

import math
import re
from collections.abc import Iterable, Mapping

from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.topology.port_names import PortNames
from fabriclens.model.grouping import grouped
from fabriclens.model.names import mac_name
from fabriclens.store.queries.facts import Fact


def ends_of(link: Fact) -> tuple[Port, Port]:
    return Port(link["device"], link["port"]), Port(link["peer_device"], link["peer_port"])


def current(facts: Iterable[Fact], time: float) -> list[Fact]:
    return sorted((fact for fact in facts if fact["start"] <= time < fact["end"]), key=lambda f: f["start"])


def _end_replaced(links: list[Fact]) -> list[Fact]:
    """A newer link on either port ends the older. The same cable, reported again, keeps its speed."""
    latest: dict[Port, Fact] = {}
    for link in sorted(links, key=lambda link: (link["start"], link["observed"] or 0)):
        ends = ends_of(link)
        replaced = [latest[port] for port in ends if port in latest]
        moved = [old for old in replaced if ends_of(old) != ends and old["end"] > link["start"]]
        if math.isinf(link["start"]) and any(
            0 < (old["observed"] or 0) < link["observed"] for old in moved if link["observed"]
        ):
            # Neither of two snapshots says since when it holds, so the later holds from when it was taken.
            link["start"] = link["observed"]
        for older in replaced:
            older["end"] = min(older["end"], link["start"])
            if ends_of(older) == ends and link["gbps"] is None:
                link["gbps"] = older["gbps"]
        latest |= dict.fromkeys(ends, link)
    return links


def _without_vague_twins(links: list[Fact]) -> list[Fact]:
    """LLDP may give only a MAC address for a port that the other end's report names."""

    def is_vague(link: Fact) -> bool:
        return any(":" in link[side] and mac_name(link[side]) for side in ("port", "peer_port"))

    if not any(map(is_vague, links)):
        return links
    named = {end for link in links if not is_vague(link) for end in ends_of(link)}
    return [link for link in links if not is_vague(link) or named.isdisjoint(ends_of(link))]


def _naming(port: Port) -> tuple[str, str]:
    """Equal for swp1 and swp2 of one device, but not for ib0 and mlx5_0."""
    return port.device, re.sub(r"\d+", "0", port.name).casefold()


def _respelled(planned: list[Fact], discovered: list[Fact]) -> list[Fact]:
    """A plan may name ports in its own way. Such a port is any that fits the rest of its cable."""
    wanted, found = ({ends_of(link) for link in links} for links in (planned, discovered))
    if not found or wanted <= found:
        return planned
    namings = {_naming(end) for ends in found for end in ends}
    spare = grouped(((a.device, b.device), (a, b)) for a, b in sorted(found - wanted))

    def own_names(link: Fact) -> list[Port]:
        return [end for end in ends_of(link) if _naming(end) not in namings]

    respelled = []
    for link in sorted(planned, key=lambda link: len(own_names(link))):
        own, candidates = own_names(link), spare[link["device"], link["peer_device"]]
        fitting = (it for it in candidates if all(end in own or end in it for end in ends_of(link)))
        if ends := next(fitting, None):
            candidates.remove(ends)
            link = link | {"port": ends[0].name, "peer_port": ends[1].name, "own_names": own}
        respelled.append(link)
    return respelled


class Cabling:
    def __init__(self, links: Iterable[Fact], names: PortNames) -> None:
        discovered, planned, sketched = [], [], []
        for link in links:
            one, other = sorted(names.port(*end) for end in ends_of(link))
            link.update(device=one.device, port=one.name, peer_device=other.device, peer_port=other.name)
            if link["medium"] == "sketch":
                sketched.append(link)
            elif link["medium"] != "internal" and one != other:
                planned += [dict(link)] if link["planned"] else []
                discovered += [link] if link["discovered"] or not link["planned"] else []
        self.discovered = _end_replaced(_without_vague_twins(discovered))
        self.planned, self.sketched = _end_replaced(planned), sketched

    def plan(self, time: float) -> list[Fact]:
        """In the discovered cables' names. Under `own_names` a link has the ports that it named otherwise."""
        return _respelled(current(self.planned, time), current(self.discovered, time))

    def at(self, time: float) -> tuple[dict[Port, Port], dict[Port, float]]:
        """Each port's peer and nominal speed."""
        peers: dict[Port, Port] = {}
        nominal: dict[Port, float] = {}
        for links, overrides in ((current(self.discovered, time), True), (self.plan(time), False)):
            for link in links:
                one, other = ends_of(link)
                if overrides or (peers.get(one, other), peers.get(other, one)) == (other, one):
                    peers[one], peers[other] = other, one
                    if link["gbps"]:
                        nominal[one] = nominal[other] = link["gbps"]
        return peers, nominal

    def sketch(
        self, time: float, peers: Mapping[Port, Port], nics: Mapping[str, list[Port]]
    ) -> dict[Port, Port]:
        """Slurm's tree names no ports. It stands in while no cable of its devices is known.

        `nics` holds each host's compute ports; of several, the tree cannot say which is meant.
        """
        cabled, added = {port.device for port in peers}, {}
        links = current(self.sketched, time)
        # Slurm has its own names for switches, so its tree must not be laid beside the real one.
        if any(end.device in cabled for link in links for end in ends_of(link)):
            return {}
        for link in links:
            own = [nics.get(end.device) or [end] for end in ends_of(link)]
            if len(own[0]) == len(own[1]) == 1:
                (one,), (other,) = own
                if one not in added and other not in added:
                    added[one], added[other] = other, one
        return added
