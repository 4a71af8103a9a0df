"""Where a step ran: its hosts, ranks, GPUs and NICs, and who sends to whom."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fabriclens.correlator.jobs.runs import Run
from fabriclens.correlator.topology.graph import Port, Topology
from fabriclens.correlator.topology.routing import Demand
from fabriclens.model.records import HELPER_STEPS, SAMPLER_STEP
from fabriclens.store.queries.facts import Fact

# Collective libraries keep most traffic between like-numbered NICs; the rest is possible, not likely.
CROSS_RAIL_WEIGHT = 0.1
# Clocks of the scheduler and of a node may differ by this much.
CLOCK_SKEW_S = 5


@dataclass(frozen=True)
class PlacedRank:
    host: str
    rank: int | None = None
    gpu: str | None = None
    nic: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.rank is not None and self.gpu is not None and self.nic is not None


@dataclass(frozen=True)
class StepPlacement:
    job: str
    step: str
    start: float
    end: float
    seats: tuple[PlacedRank, ...]
    connections: tuple[tuple[int, int], ...] = ()

    @cached_property
    def hosts(self) -> list[str]:
        return sorted({seat.host for seat in self.seats})

    @cached_property
    def gpus(self) -> list[tuple[str, str]]:
        return sorted({(seat.host, seat.gpu) for seat in self.seats if seat.gpu})

    @cached_property
    def by_rank(self) -> Mapping[int, PlacedRank]:
        return {seat.rank: seat for seat in self.seats if seat.rank is not None}

    def ranks_on(self, host: str, gpu: str | None = None) -> list[int]:
        return sorted(r for r, seat in self.by_rank.items() if seat.host == host and gpu in (None, seat.gpu))

    def nics(self, topology: Topology) -> list[Port]:
        return sorted({port for seat in self.seats for port in seat_ports(seat, topology)})

    def ranks_near(self, port: Port, topology: Topology) -> list[int]:
        """The ranks on this link, or else on the switch at its lower end."""
        lower = topology.cable(port)[0]
        return sorted(
            {
                seat.rank
                for seat in self.seats
                if seat.rank is not None
                for nic in seat_ports(seat, topology)
                if nic == lower or (nic in topology.peers and topology.peers[nic].device == lower.device)
            }
        )

    def demands(self, topology: Topology) -> list[Demand]:
        if len(self.hosts) < 2:
            return []
        return self._connected_demands(topology) or self._assumed_demands(topology)

    def _connected_demands(self, topology: Topology) -> list[Demand]:
        ports: dict[int, tuple[Port, ...]] = defaultdict(tuple)
        for seat in self.seats:
            if seat.rank is not None:
                ports[seat.rank] += tuple(seat_ports(seat, topology))
        pairs = Counter(
            (ports[source], ports[target])
            for source, target in self.connections
            if ports[source] and ports[target] and self.by_rank[source].host != self.by_rank[target].host
        )
        return [Demand(a, b, weight, known=len(a) == len(b) == 1) for (a, b), weight in sorted(pairs.items())]

    def _assumed_demands(self, topology: Topology) -> list[Demand]:
        nics = tuple(self.nics(topology))
        rails = defaultdict(list)
        for nic in nics:
            rails[nic.name].append(nic)
        if len(nics) == len(self.hosts):
            rails = defaultdict(list, {"": list(nics)})
        demands = [
            Demand(tuple(rail), tuple(rail), len(rail), known=len(_leaves(rail, topology)) <= 2)
            for rail in rails.values()
            if len(rail) > 1
        ]
        if len(rails) > 1:
            demands.append(Demand(nics, nics, CROSS_RAIL_WEIGHT * len(nics), known=False))
        return demands


def _leaves(nics: Iterable[Port], topology: Topology) -> set[str]:
    return {topology.peers[nic].device for nic in nics if nic in topology.peers}


def seat_ports(seat: PlacedRank, topology: Topology) -> list[Port]:
    return topology.members(Port(seat.host, seat.nic)) if seat.nic else topology.compute_ports(seat.host)


def lay_out(
    run: Run,
    steps: Sequence[Fact],
    placements: Sequence[Fact],
    connections: Sequence[Fact],
    timed: Iterable[str] = (),
) -> list[StepPlacement]:
    """The run's working steps in order. A batch script counts only if it is, or reports, the work."""

    def of_run(facts: Sequence[Fact]) -> dict[str, list[Fact]]:
        by_step = defaultdict(list)
        for fact in facts:
            # Slurm counts whole seconds, so a step may begin and end in its run's first or last.
            within = run.start <= fact["start"] <= fact["end"] <= run.end
            if within or (fact["start"] < run.end and fact["end"] > run.start and _began_in(fact, run)):
                by_step[fact["step"]].append(fact)
        return by_step

    listed, placed, connected = of_run(steps), of_run(placements), of_run(connections)
    samplers = {step for step, facts in listed.items() if any(f["name"] == SAMPLER_STEP for f in facts)}
    names = {*listed, *placed, *timed} - samplers
    working = (names - HELPER_STEPS) | set(timed) or set(sorted(names)[:1]) or {"0"}
    everywhere = [fact for facts in placed.values() for fact in facts]
    layouts = []
    for step in working:
        facts = listed.get(step) or placed.get(step) or [{"start": run.start, "end": run.end}]
        # Of a step's listings, a closed one beats an open one; its ranks may end one by one.
        end = (min if step in listed else max)(fact["end"] for fact in facts)
        pairs = sorted({(_carrier(fact), fact["dst_rank"]) for fact in connected.get(step, ())})
        own = everywhere if step in HELPER_STEPS else placed.get(step, everywhere)
        seats = _seats([*own, *_allocated_gpus(own, placed.get("extern", ()))])
        start = max(run.start, min(fact["start"] for fact in facts))
        layouts.append(StepPlacement(run.job, step, start, min(end, run.end), seats, tuple(pairs)))
    return sorted(layouts, key=lambda layout: (layout.start, layout.step))


def _carrier(connection: Fact) -> int:
    """The rank whose NIC the traffic leaves through."""
    return int(connection["src_rank"] if connection["via_rank"] is None else connection["via_rank"])


def _allocated_gpus(own: Sequence[Fact], allocation: Sequence[Fact]) -> list[Fact]:
    """Slurm lists GPUs for the job. They stand in on the step's hosts where it names none itself."""
    hosts = {fact["host"] for fact in own} - {fact["host"] for fact in own if fact["gpu"]}
    return [fact for fact in allocation if fact["host"] in hosts and fact["gpu"]]


def _began_in(fact: Fact, run: Run) -> bool:
    """An open row left by an earlier run of the same id is not this run's."""
    return bool(fact["start"] >= run.start - CLOCK_SKEW_S or fact["start"] == -float("inf"))


def _seats(placements: Sequence[Fact]) -> tuple[PlacedRank, ...]:
    """Join the scheduler's coarse rows and the agents' finer ones."""
    # A launcher holds a rank's number for a moment before its workers do.
    rank_hosts = {
        fact["rank"]: fact["host"]
        for fact in sorted(placements, key=lambda fact: fact["end"] - fact["start"])
    }
    by_host = defaultdict(set)
    for fact in placements:
        rank = fact["rank"] if rank_hosts[fact["rank"]] == fact["host"] else None
        by_host[fact["host"]].add(PlacedRank(fact["host"], rank, fact["gpu"], fact["nic"]))
    seats = [
        seat
        for group in map(_completed, by_host.values())
        for seat in group
        if seat.is_whole or not any(_refines(other, seat) for other in group)
    ]
    return tuple(
        sorted(seats, key=lambda s: (s.host, -1 if s.rank is None else s.rank, s.gpu or "", s.nic or ""))
    )


def _completed(seats: set[PlacedRank]) -> set[PlacedRank]:
    """One host's seats. A rank's GPU and its NICs may each come from another source."""
    if any(seat.gpu and not seat.gpu.isdigit() for seat in seats):
        # An index that could not be matched to these would count a GPU twice.
        seats = {replace(seat, gpu=None) if (seat.gpu or "").isdigit() else seat for seat in seats}
    if all(seat.is_whole for seat in seats):
        return seats
    gpus: dict[int | None, set[str | None]] = defaultdict(set)
    nics: dict[int | None, set[str | None]] = defaultdict(set)
    for seat in seats:
        gpus[seat.rank] |= {seat.gpu} if seat.gpu and seat.rank is not None else set()
        nics[seat.rank] |= {seat.nic} - {None}
    everyones = set[str | None]().union(*nics.values())
    return {
        PlacedRank(seat.host, seat.rank, gpu, nic)
        for seat in seats
        for gpu in ({seat.gpu} if seat.gpu else gpus[seat.rank] or {None})
        for nic in ({seat.nic} if seat.nic else nics[seat.rank] or everyones or {None})
    }


def _refines(finer: PlacedRank, seat: PlacedRank) -> bool:
    pairs = ((seat.rank, finer.rank), (seat.gpu, finer.gpu), (seat.nic, finer.nic))
    return finer != seat and all(mine in (None, theirs) for mine, theirs in pairs)
