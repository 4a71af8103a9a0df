"""Whose traffic was on a link, and how we know: seen, routed or possible."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from fabriclens.arrays import Mask
from fabriclens.correlator.jobs.placement import StepPlacement
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.timegrid import Span, TimeGrid, overlap
from fabriclens.correlator.topology.graph import Port, Topology
from fabriclens.correlator.topology.routing import Demand, Exposure, Router
from fabriclens.model.answers.verdict import Basis
from fabriclens.store.queries.flows import FlowTotal

# If this many samples were due on a link and none came, the job was not on it.
SAMPLES_TO_RULE_OUT = 6
# One stray sample may come from the moment before a reroute.
SAMPLES_TO_CONFIRM = 2
MAX_SPANS = 50  # the longest ones; each adds a condition to the query
# Routes that held for less than this share of the time of the longest-lived ones are passed over.
MIN_EPOCH_SHARE = 0.3
# A neighbour must have run for this long, or for this share of the time, to be more than a passer-by.
NEIGHBOUR_S, NEIGHBOUR_SHARE = 20.0, 0.2


@dataclass(frozen=True)
class SampledTraffic:
    """Sampled flows of one directed link."""

    port: Port
    source: Port
    target: Port
    bytes: float
    samples: int


def unseen_rules_out(port: Port, samples: Counter[Port], exposure: Exposure, topology: Topology) -> bool:
    """Whether the job was sampled so often on the other paths that it would have shown on this one."""
    if not samples or port not in topology.peers:
        return False
    others = [other for other in topology.alternatives(port) if other in exposure.shares]
    return sum(samples[other] for other in others) / (len(others) + 1) >= SAMPLES_TO_RULE_OUT


class LinkTraffic:
    def __init__(
        self,
        cluster: ClusterSnapshot,
        step: StepPlacement,
        grid: TimeGrid,
        topology: Topology,
        epochs: list[tuple[Span, Router]],
    ) -> None:
        self._cluster, self._step, self._grid = cluster, step, grid
        self._topology, self._epochs = topology, epochs
        self._nics: dict[tuple[str, str], frozenset[Port]] = {}
        self._sampled: dict[tuple[tuple[str, ...], bytes], list[SampledTraffic]] = {}

    def routers(self, during: Mask, least: float = MIN_EPOCH_SHARE) -> list[Router]:
        """Those in force for a real part of this time."""
        shares = [self._grid.seconds(self._grid.mask([span]) & during) for span, _ in self._epochs]
        return [
            router
            for (_, router), share in zip(self._epochs, shares, strict=True)
            if share >= least * max(shares)
        ]

    def exposure(
        self, during: Mask, step: StepPlacement | None = None, *, every_epoch: bool = False
    ) -> Exposure:
        routers = self.routers(during, 1e-9 if every_epoch else MIN_EPOCH_SHARE)
        found = [self._cluster.exposure(step or self._step, router) for router in routers]
        if len(found) == 1:
            return found[0]
        shares = {port: share for exposure in found for port, share in exposure.shares.items()}
        return Exposure(shares, frozenset().union(*(exposure.certain for exposure in found)))

    def exposure_from(self, sources: Sequence[Port], during: Mask) -> Exposure:
        """The links that only these NICs' traffic crosses."""
        router, wanted = self.routers(during)[-1], set(sources)
        demands = []
        for demand in self._step.demands(router.topology):
            if own := tuple(port for port in demand.sources if port in wanted):
                hosts = {port.device for port in own}
                targets = tuple(p for p in demand.targets if len(hosts) > 1 or p.device not in hosts)
                demands.append(Demand(own, targets, demand.weight, demand.known))
        return router.expose(demands)

    def basis(self, port: Port, during: Mask, step: StepPlacement | None = None) -> Basis | None:
        """How we know that the step used this link; None if it did not."""
        step = step or self._step
        exposure = self.exposure(during, step)
        samples = self.samples_by_link(step, self.samplers(port), during)
        if samples[port] >= SAMPLES_TO_CONFIRM:
            return "seen"
        if port in exposure.certain or (port not in self._topology.peers and port in self.nics_of(step)):
            return "routed"
        possible = port in exposure.shares and not unseen_rules_out(port, samples, exposure, self._topology)
        return "possible" if possible else None

    def cable_basis(self, port: Port, during: Mask) -> Basis | None:
        found = {self.basis(end, during) for end in self._topology.cable(port)}
        return next((basis for basis in get_args(Basis) if basis in found), None)

    def samplers(self, port: Port) -> tuple[str, ...]:
        return tuple(sorted(end.device for end in self._topology.cable(port)))

    def sampled_traffic(self, devices: tuple[str, ...], during: Mask) -> list[SampledTraffic]:
        key = (devices, during.tobytes())
        if key not in self._sampled:
            spans = sorted(self._grid.spans(during), key=lambda span: span[0] - span[1])[:MAX_SPANS]
            flows = self._cluster.read_flows(devices, spans)
            self._sampled[key] = [sampled for flow in flows for sampled in self._on_links(flow)]
        return self._sampled[key]

    def samples_by_link(self, step: StepPlacement, devices: tuple[str, ...], during: Mask) -> Counter[Port]:
        """Of the step's own flows, as these switches sampled them."""
        samples: Counter[Port] = Counter()
        for sampled in self.sampled_traffic(devices, during):
            samples[sampled.port] += sampled.samples * self.owns(step, sampled)
        return samples

    def nics_of(self, step: StepPlacement) -> frozenset[Port]:
        key = (step.job, step.step)
        if key not in self._nics:
            self._nics[key] = frozenset(step.nics(self._topology))
        return self._nics[key]

    def owns(self, step: StepPlacement, sampled: SampledTraffic) -> bool:
        nics = self.nics_of(step)
        return sampled.source in nics and sampled.target in nics

    def steps_near(self, port: Port) -> list[StepPlacement]:
        """Every step of the jobs that are placed so that they might cross this link."""
        hosts = self._topology.hosts_below(port)
        return self._cluster.placements if hosts is None else self._cluster.placements_on(hosts)

    def neighbours(self, during: Mask, near: Port | None = None) -> list[StepPlacement]:
        """The steps of other jobs that ran in this time."""
        spans = self._grid.spans(during)
        enough_s = min(NEIGHBOUR_S, NEIGHBOUR_SHARE * self._grid.seconds(during))
        return [
            other
            for other in (self.steps_near(near) if near else self._cluster.placements)
            if other.job != self._step.job
            and len(other.hosts) > 1
            and sum(overlap(span, (other.start, other.end)) for span in spans) > enough_s
        ]

    def seen_shares(self, port: Port, during: Mask) -> dict[str, float] | None:
        """Each job's share of the link's sampled bytes; None if too few were sampled."""
        flows = [s for s in self.sampled_traffic(self.samplers(port), during) if s.port == port]
        if sum(s.samples for s in flows) < 2 * SAMPLES_TO_RULE_OUT:
            return None
        steps, total = [self._step, *self.neighbours(during, port)], sum(s.bytes for s in flows)
        shares: Counter[str] = Counter()
        for sampled in flows:
            # A flow between two NICs that two jobs share belongs to neither for certain.
            if len(jobs := {step.job for step in steps if self.owns(step, sampled)}) == 1:
                shares.update({jobs.pop(): sampled.bytes / max(total, 1)})
        return dict(shares)

    def _on_links(self, flow: FlowTotal) -> list[SampledTraffic]:
        sources, targets = (self._topology.owners.get(ip) for ip in (flow.src_ip, flow.dst_ip))
        if not sources or not targets:
            return []
        links = (Port(flow.device, flow.out_port), self._topology.peers.get(Port(flow.device, flow.in_port)))
        return [
            SampledTraffic(it, it if it in sources else sources[0], targets[0], flow.bytes, flow.samples)
            for it in links
            if it is not None and it in self._topology.peers
        ]
