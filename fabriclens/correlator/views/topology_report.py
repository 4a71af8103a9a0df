"""A cluster's fabric in summary, and what is wrong with its cabling."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from fabriclens.correlator.causes.link_degraded import MIN_SHORTFALL_SHARE
from fabriclens.correlator.topology.cabling import current, ends_of
from fabriclens.correlator.topology.graph import Port, Topology
from fabriclens.correlator.topology.history import TopologyHistory
from fabriclens.correlator.topology.rails import Rails
from fabriclens.model import units
from fabriclens.model.answers.topology_report import CablingProblem, FabricNetwork, ProblemKind, Survey
from fabriclens.model.times import moment

# A value is usual among links or nodes of a kind if three in four of at least four have it.
MIN_USUAL_SHARE, MIN_OF_A_KIND = 0.75, 4
MIN_HOSTS_FOR_MAJORITY = 3  # of two that differ, either may be the odd one


def is_usual(count: int, total: int) -> bool:
    return count >= MIN_USUAL_SHARE * max(MIN_OF_A_KIND, total)


def survey(fabric: TopologyHistory, cluster: str, time: float, speeds: Mapping[Port, float]) -> Survey:
    """`speeds` are those that the ports last reported."""
    topology = fabric.at(time).topology
    cables = sorted({topology.cable(port) for port in topology.peers})
    discovered = (link for link in current(fabric.cabling.discovered, time) if link["gbps"])
    unsampled = (link for link in discovered if speeds.keys().isdisjoint(ends_of(link)))
    speeds = {**speeds, **{end: link["gbps"] for link in unsampled for end in ends_of(link)}}
    switches, rails = set(topology.graph) - topology.hosts, Rails(topology)
    tiers = Counter(topology.tiers[switch] for switch in switches if switch in topology.tiers)
    strays = [
        _problem(
            "miscabled_rail", topology, nic, f"{topology.peers[nic].device} takes {name} of its other hosts"
        )
        for nic, name in rails.strays()
    ]
    loops = [
        _problem("loop", topology, one, "the cable returns to its own device")
        for one, other in cables
        if one.device == other.device
    ]
    slow = _slow_links(topology, cables, speeds)
    bonds = {topology.parents[port] for port in topology.peers if topology.bond_mates(port)}
    return Survey(
        cluster=cluster,
        at=moment(time),
        hosts=len(topology.hosts & set(topology.graph)),
        switches=len(switches),
        links=len(cables),
        tiers=[tiers[tier] for tier in sorted(tiers)],
        networks=_networks(topology),
        rails=rails.leaves(),
        bonds=len(bonds),
        problems=[*strays, *slow, *_unlike_plan(fabric, topology, time), *loops],
        blind_spots=list(_blind_spots(fabric, topology, time, speeds)),
    )


def _problem(kind: ProblemKind, topology: Topology, port: Port, text: str) -> CablingProblem:
    peer = topology.peers.get(port)
    return CablingProblem(kind=kind, location=port.location, peer=peer.location if peer else None, text=text)


def _networks(topology: Topology) -> list[FabricNetwork]:
    """One for each island, and for each network and plane that is labelled on it."""
    nics: dict[tuple[str, str | None, str], list[Port]] = defaultdict(list)
    first_switch = {switch: min(island.switches) for switch, island in topology.islands.items()}
    for nic, peer in topology.peers.items():
        if nic.device in topology.hosts and peer.device in first_switch:
            nics[topology.network(nic), topology.label(nic).plane, first_switch[peer.device]].append(nic)
    computing = Counter(h for key in nics if key[0] == "compute" for h in {nic.device for nic in nics[key]})
    networks: list[FabricNetwork] = []
    for (network, plane, switch), own in sorted(
        nics.items(), key=lambda item: (item[0][0], item[0][1] or "", item[0][2])
    ):
        hosts, speeds = {nic.device for nic in own}, Counter(topology.nominal_gbps.get(nic) for nic in own)
        is_plane = network == "compute" and any(computing[host] > 1 for host in hosts)
        networks.append(
            FabricNetwork(
                network=network,
                plane=plane or (str(1 + sum(bool(n.plane) for n in networks)) if is_plane else None),
                inferred=not any(topology.label(nic).network for nic in own),
                hosts=len(hosts),
                nics=len(own),
                switches=sorted(topology.islands[switch].switches),
                gbps=speeds.most_common(1)[0][0],
            )
        )
    return networks


def _slow_links(
    topology: Topology, cables: list[tuple[Port, ...]], speeds: Mapping[Port, float]
) -> Iterator[CablingProblem]:
    actual = {
        c: min((speeds[end] for end in c if end in speeds), default=topology.nominal_gbps.get(c[0]))
        for c in cables
    }

    def kind(cable: tuple[Port, ...]) -> tuple[object, ...]:
        """Hosts of another model, such as storage servers, are not compared."""
        lower, upper = cable
        model = (lower.name, len(topology.ports_of(lower.device))) if lower.device in topology.hosts else None
        island = topology.islands.get(upper.device)
        return id(island), topology.tiers.get(lower.device), topology.tiers.get(upper.device), model

    kinds: dict[tuple[object, ...], Counter[float]] = defaultdict(Counter)
    for cable, gbps in actual.items():
        kinds[kind(cable)].update([gbps] if gbps else [])
    for cable, gbps in actual.items():
        if gbps == 0:
            yield _problem("link_down", topology, cable[0], "it is down")
        elif gbps:
            alike, nominal = kinds[kind(cable)], topology.nominal_gbps.get(cable[0], 0)
            usual, count = alike.most_common(1)[0]
            runs = f"it runs at {units.number(gbps)} Gb/s"
            if gbps <= (1 - MIN_SHORTFALL_SHARE) * nominal:
                yield _problem("slow_link", topology, cable[0], f"{runs} of {units.number(nominal)}")
            elif gbps <= (1 - MIN_SHORTFALL_SHARE) * usual and is_usual(count, alike.total()):
                text = f"{runs}, and {count:,} of {alike.total():,} like it at {units.number(usual)}"
                yield _problem("slow_link", topology, cable[0], text)


def _unlike_plan(fabric: TopologyHistory, topology: Topology, time: float) -> Iterator[CablingProblem]:
    found, planned = (
        {a: b for link in links for a, b in (ends_of(link), ends_of(link)[::-1])}
        for links in (current(fabric.cabling.discovered, time), fabric.cabling.plan(time))
    )
    heard, covered, reported = {port.device for port in found}, {port.device for port in planned}, set()
    for port, peer in sorted(planned.items(), key=lambda item: (item[0] not in found, item)):
        if peer in reported or found.get(port) == peer:
            continue
        reported.add(port)
        if port in found:
            yield _problem("miscabled", topology, port, f"it goes to {found[port]}; the plan says {peer}")
        # Where neither end reports its neighbours, nothing says that the cable is missing.
        elif {port.device, peer.device} <= heard or any(
            end.device in heard and end.device not in topology.hosts for end in (port, peer)
        ):
            yield _problem(
                "missing", topology, port, f"the plan has a cable to {peer}, and none was discovered"
            )
    for port, peer in sorted(found.items()):
        if port < peer and planned.keys().isdisjoint((port, peer)) and {port.device, peer.device} <= covered:
            yield _problem("unplanned", topology, port, "the plan has no such cable")
    yield from _unlike_slurm(fabric, topology, time, found)


def _unlike_slurm(
    fabric: TopologyHistory, topology: Topology, time: float, found: Mapping[Port, Port]
) -> Iterator[CablingProblem]:
    """Slurm may have its own names for switches. What counts is whether it groups the hosts as they are."""
    groups = defaultdict(list)
    for link in current(fabric.cabling.sketched, time):
        for host, switch in ((link["device"], link["peer_device"]), (link["peer_device"], link["device"])):
            if nics := [
                nic for nic in topology.compute_ports(host) if nic in found and host in topology.hosts
            ]:
                groups[switch].append(nics)
    for switch, members in sorted(groups.items()):
        leaves = Counter(leaf for nics in members for leaf in {found[nic].device for nic in nics})
        for nics in members if len(members) >= MIN_HOSTS_FOR_MAJORITY else ():
            if max(leaves.values()) > len(members) / 2 >= max(leaves[found[nic].device] for nic in nics):
                usual = leaves.most_common(1)[0][0]
                text = f"topology.conf puts {nics[0].device} under {switch}, whose other hosts are on {usual}"
                yield _problem("miscabled", topology, nics[0], text)


def _blind_spots(
    fabric: TopologyHistory, topology: Topology, time: float, speeds: Mapping[Port, float]
) -> Iterator[str]:
    if uncabled := sorted(h for h in topology.job_hosts if not topology.ports_of(h)):
        yield f"The cabling of {units.listing(uncabled)} is not known."
    if not current(fabric.cabling.planned, time):
        yield "There is no cable plan to compare with; import one, or list it in collect.cable_plans."
    elif not current(fabric.cabling.discovered, time):
        yield "Only the plan is known. LLDP or ibnetdiscover would show how the cables really run."
    if own := sorted(str(end) for link in fabric.cabling.plan(time) for end in link.get("own_names", ())):
        yield f"No discovered port is named like {units.listing(own)}, so only the device was compared."
    if unknown := sum(
        not any(e in speeds or e in topology.nominal_gbps for e in p) for p in topology.peers.items()
    ):
        yield f"The speed of {units.count(unknown // 2, 'link')} is not known."
    if topology.peers and not topology.tiers:
        yield "No device is known to be a host, so there are no tiers; import `devices` with their roles."
