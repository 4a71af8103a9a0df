"""A cluster's cabling and routes through time."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable

from fabriclens.correlator.grid import Span
from fabriclens.correlator.paths import Router
from fabriclens.correlator.routes import RouteTable
from fabriclens.correlator.topology import Label, Port, Topology
from fabriclens.store.engine import Engine
from fabriclens.store.facts import Fact, read_facts, read_placed_hosts

# Paths are worked out once per stretch without a change; of more stretches, the longest stand in.
MOST_EPOCHS = 8


def _ends(link: Fact) -> tuple[Port, Port]:
    return Port(link["device"], link["port"]), Port(link["peer_device"], link["peer_port"])


def _end_replaced_links(links: list[Fact]) -> None:
    """A newer link on either port ends the older. The same cable, reported again, keeps its speed."""
    latest: dict[Port, Fact] = {}
    for link in sorted(links, key=lambda link: (link["start"], link["observed"] or 0)):
        for port in _ends(link):
            if older := latest.get(port):
                older["end"] = min(older["end"], link["start"])
                if _ends(older) == _ends(link) and link["gbps"] is None:
                    link["gbps"] = older["gbps"]
            latest[port] = link


class Fabric:
    def __init__(self, engine: Engine, cluster: str, start: float, end: float) -> None:
        equal = {"cluster": cluster}
        self._devices = read_facts(engine, "devices", equal=equal)
        roles = {device["device"]: device["role"] for device in self._devices}
        placed = {host for host in read_placed_hosts(engine, cluster) if host not in roles}
        self.hosts = frozenset(placed | {device for device, role in roles.items() if role == "host"})
        self.links = read_facts(engine, "links", end=end, equal=equal)
        _end_replaced_links(self.links)
        self._ports, self._addresses, self.routes = (
            read_facts(engine, kind, start=start, end=end, equal=equal)
            for kind in ("ports", "addresses", "routes")
        )
        facts = itertools.chain(self.links, self._ports, self._addresses, self.routes)
        self._changes = sorted(
            {time for fact in facts for time in (fact["start"], fact["end"]) if start < time < end}
        )
        self._routers: dict[int, Router] = {}

    def at(self, time: float) -> Router:
        epoch = bisect.bisect_right(self._changes, time)
        if epoch not in self._routers:
            self._routers[epoch] = Router(self._topology(time))
        return self._routers[epoch]

    def epochs(self, start: float, end: float) -> list[tuple[Span, Router]]:
        """Cut a window where the fabric changed."""
        stretches = list(itertools.pairwise([start, *(t for t in self._changes if start < t < end), end]))
        longest = sorted(stretches, key=lambda span: span[0] - span[1])[:MOST_EPOCHS]
        kept = sorted(span for span in longest if span[1] - span[0] >= min(3, longest[0][1] - longest[0][0]))
        borders = itertools.pairwise([start, *(first for first, _ in kept[1:]), end])
        return [(span, self.at((a + b) / 2)) for span, (a, b) in zip(borders, kept, strict=True)]

    def _topology(self, time: float) -> Topology:
        def current(facts: Iterable[Fact]) -> list[Fact]:
            return sorted((f for f in facts if f["start"] <= time < f["end"]), key=lambda fact: fact["start"])

        peers, nominal, labels, parents = {}, {}, {}, {}
        addresses: dict[Port, tuple[str, ...]] = defaultdict(tuple)
        for link in current(self.links):
            one, other = _ends(link)
            peers[one], peers[other] = other, one
            if link["gbps"]:
                nominal[one] = nominal[other] = link["gbps"]
        for fact in current(self._addresses):
            addresses[Port(fact["device"], fact["port"])] += (fact["ip"].split("/")[0],)
        for fact in current(self._ports):
            port = Port(fact["device"], fact["port"])
            if fact["network"] or fact["plane"]:
                labels[port] = Label(fact["network"], fact["plane"])
            if fact["parent"]:
                parents[port] = Port(port.device, fact["parent"])
            if fact["guid"]:
                addresses[port] += (fact["guid"],)
        adaptive = frozenset(
            device["device"] for device in self._devices if device["load_balancing"] == "adaptive"
        )
        routes = RouteTable((r["device"], r["destination"], r["out_port"]) for r in current(self.routes))
        return Topology(peers, self.hosts, nominal, labels, parents, dict(addresses), adaptive, routes)
