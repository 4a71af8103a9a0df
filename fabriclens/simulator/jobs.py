"""Simulated jobs, and the flows that they need."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fabriclens.simulator.fabrics import Path, SimFabric
from fabriclens.simulator.noise import NoiseModel, Replay


@dataclass(frozen=True)
class SimJob:
    id: str
    hosts: tuple[int, ...]
    start: float = 0
    end: float = math.inf
    compute_s: float = 1.4
    transfer_s: float = 0.6
    """How long an iteration's data takes on a NIC that nothing holds back."""
    pattern: Literal["ring", "all_to_all", "incast"] = "ring"
    """An incast goes to the first host."""
    visibility: Literal["outside", "iterations", "compute", "collectives"] = "iterations"
    name: str = "train"
    user: str = "research"
    gpus: bool = True
    checkpoint_every: int = 0
    checkpoint_s: float = 12
    second_step_at: float | None = None
    active: tuple[tuple[float, float], ...] = ()
    """If given, it works only in these spans and is idle otherwise."""
    settings: tuple[tuple[str, str], ...] = ()
    noise: NoiseModel | Replay | None = None
    """It takes the place of the scene's jitter, and stretches the computing."""
    evaluate_every: int = 0
    evaluate_s: float = 20
    """The GPUs are busy meanwhile, and the NICs are not."""
    faster_at: float = math.inf
    faster_by: float = 0.15
    """The share of an iteration's time that it saves from then on."""

    def works_at(self, time: float) -> bool:
        return self.start <= time < self.end and (
            not self.active or any(a <= time < b for a, b in self.active)
        )


@dataclass(frozen=True)
class Flow:
    job: int
    source: tuple[int, int]
    """(host, NIC)"""
    target: tuple[int, int]
    bytes: float
    """Per iteration."""
    path: Path
    """The one that hashing gave it."""
    choices: tuple[Path, ...]


def host_pairs(job: SimJob) -> list[tuple[int, int]]:
    hosts = job.hosts
    if job.pattern == "incast":
        return [(host, hosts[0]) for host in hosts[1:]]
    if job.pattern == "all_to_all":
        return list(itertools.permutations(hosts, 2))
    return list(zip(hosts, (*hosts[1:], hosts[0]), strict=True)) if len(hosts) > 1 else []


def nics_used(job: SimJob, fabric: SimFabric) -> range:
    return range(1 if job.pattern == "incast" else fabric.design.nics)


def make_flows(fabric: SimFabric, jobs: Sequence[SimJob], chance: random.Random) -> list[Flow]:
    """Hashing is lucky at first: each flow takes the least used path. Faults undo that."""
    used: Counter[int] = Counter()
    flows = []
    for number, job in enumerate(jobs):
        pairs = host_pairs(job)
        fan_out = Counter(source for source, _ in pairs)
        for (source, target), nic in itertools.product(pairs, nics_used(job, fabric)):
            ours, theirs = fabric.members[source, nic], fabric.members[target, nic]
            choices = tuple(path for a in ours for b in theirs for path in fabric.paths(a, b))
            size = job.transfer_s * fabric.design.gbps * 125e6 / fan_out[source]
            for a, b in zip(ours, theirs, strict=True):
                path = min(
                    fabric.paths(a, b), key=lambda p: (sum(used[link] for link in p[1:-1]), chance.random())
                )
                used.update(dict.fromkeys(path, math.ceil(100 / fan_out[source])))
                flows.append(Flow(number, (source, nic), (target, nic), size, path, choices))
    return flows
