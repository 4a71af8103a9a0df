"""What flows do to each other while nothing changes: iteration times, queues and back-pressure.

A fluid model. A job's transfer lasts as long as its slowest link needs, and a link gives each job
what the others leave, or its fair share if that is more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.simulator.fabrics import Path, SimFabric
from fabriclens.simulator.faults import Fault
from fabriclens.simulator.jobs import Flow, SimJob

# Go-back-N resends about this many packets for each one lost.
RESENT_PER_LOSS = 1500
# How much of a queue's delay becomes pauses one hop back. DCQCN slows the senders instead.
SPREAD = {"dcqcn": 0.15, "pfc": 0.9, "infiniband": 0.9}
INCAST_SPREAD, PER_HOP = 0.9, 0.8
# A mild wait is hidden behind the GPU's work.
HIDDEN_WAIT = 0.2
ROUNDS = 12
JobPaths = list[tuple[int, Path]]


@dataclass(frozen=True)
class Regime:
    """Arrays are by job, by link, or by both."""

    compute_s: list[Floats]
    """By job, then by rank."""
    roving: Floats
    transfer_s: Floats
    bytes: Floats
    """Per iteration."""
    rate: Floats
    """Bytes per second."""
    speed: Floats
    queued: Floats
    """The share of its time that a job spends queued at a link."""
    queueing: Floats
    """The share of time for which a link is overfed."""
    held: Floats
    lost: Floats
    """The share of the packets sent on a host's link that are lost anywhere on their way."""
    notified: Floats
    """Likewise, the time for which they meet an overfed link."""
    routes: list[list[Path]]
    faults: list[Fault]

    def iteration_s(self, job: int) -> float:
        return float(self.compute_s[job].max() * self.roving[job] + self.transfer_s[job])


def by_link(faults: Sequence[Fault], effect: str, links: int, usual: float = 0) -> Floats:
    values = np.full(links, float(usual))
    for fault in faults:
        for link, value in getattr(fault, effect).items():
            values[link] = value
    return values


def solve(
    fabric: SimFabric, jobs: Sequence[SimJob], flows: Sequence[Flow], faults: list[Fault], time: float
) -> Regime:
    links = len(fabric.ports)
    speed = by_link(faults, "speed", links, 1)
    speed = np.minimum(speed, speed[np.arange(links) ^ 1])
    capacity = np.array(fabric.gbps) * 125e6 * speed
    usable = (
        capacity * by_link(faults, "throughput", links, 1) * (1 - by_link(faults, "background", links) * 0.9)
    )
    for (host, nic), share in (item for fault in faults for item in fault.pcie.items()):
        usable[fabric.members[host, nic]] *= min(1, 1.25 * share)
    steer = {flow: link for fault in faults for flow, link in fault.steer.items()}
    routes = [
        _routes(fabric, flow, steer.get(number), speed) if jobs[flow.job].works_at(time) else []
        for number, flow in enumerate(flows)
    ]
    job_paths = [(flow.job, path) for flow, paths in zip(flows, routes, strict=True) for path in paths]
    loss = sum(by_link(faults, effect, links) for effect in ("damage", "loss", "overflow")) + np.zeros(links)
    size, streams, effort = np.zeros((3, len(jobs), links))
    cut, lost = np.zeros(len(jobs), bool), np.zeros(links)
    for flow, paths in zip(flows, routes, strict=True):
        cut[flow.job] |= not paths and jobs[flow.job].works_at(time)
        for path in paths:
            hops, part = list(path), flow.bytes / len(paths)
            size[flow.job, hops] += part
            streams[flow.job, hops] += part / (jobs[flow.job].transfer_s * fabric.design.gbps * 125e6)
            effort[flow.job, path[0]] += part * RESENT_PER_LOSS * loss[hops].sum()
            lost[path[0]] += part * loss[hops].sum()
    compute = [_compute_s(fabric, job, faults) for job in jobs]
    roving = np.array(
        [math.prod(fault.roving_work.get(job.id, 1) for fault in faults) for job in jobs], np.float64
    )
    hidden = np.array([math.prod(fault.transfer.get(job.id, 1) for fault in faults) for job in jobs])
    computing = np.array([ranks.max() for ranks in compute]) * roving
    unhindered = np.array([job.transfer_s for job in jobs])
    transfer, storm = unhindered.copy(), by_link(faults, "pause", links)
    held, queueing = storm.copy(), np.zeros(links)
    blocked = np.tile(storm, (len(jobs), 1))
    for _ in range(ROUNDS):
        cycle = np.where(cut, np.inf, computing + transfer)[:, None]
        busy = size / cycle / np.maximum(usable, 1)
        left = np.maximum(1 - (busy.sum(axis=0) - busy), streams / np.maximum(streams.sum(axis=0), 1e-9))
        alone = (size + effort) / np.maximum(usable * left, 1)
        needed = alone / (1 - np.minimum(blocked, 0.97))
        slowest = np.where(size.any(axis=1), needed.max(axis=1), 0)
        transfer = (transfer + slowest * hidden) / 2
        crowded = size / np.maximum(usable * left, 1)
        delay = np.where(crowded >= 0.9 * slowest[:, None], np.maximum(crowded - unhindered[:, None], 0), 0)
        queued = _first_met(job_paths, delay) / cycle
        queueing = np.minimum(queued.sum(axis=0), 0.9)
        held, blocked = _back_pressure(fabric, len(jobs), job_paths, queueing, storm)
    # A bystander that is held up in turn holds up the links behind it.
    waiting = np.maximum(needed - np.maximum(alone, unhindered[:, None]), 0) / cycle
    notified = np.zeros(links)
    for job, path in job_paths:
        after = np.maximum.accumulate(waiting[job, list(path[:0:-1])])[::-1]
        held[list(path[:-1])] = np.maximum(held[list(path[:-1])], after * PER_HOP**2)
        notified[path[0]] = max(notified[path[0]], queueing[list(path[1:])].max())
    transfer = np.where(cut, np.inf, np.where(size.any(axis=1), transfer, 0))
    rate = (size / (computing + transfer)[:, None]).sum(axis=0)
    lost /= np.maximum(size.sum(axis=0), 1)
    return Regime(
        compute, roving, transfer, size, rate, speed, queued, queueing, held, lost, notified, routes, faults
    )


def _routes(fabric: SimFabric, flow: Flow, steered: int | None, speed: Floats) -> list[Path]:
    alive = (
        [path for path in flow.choices if speed[list(path)].all()] if not speed.all() else list(flow.choices)
    )
    if steered is not None and (through := [path for path in alive if steered in path]):
        return [max(through, key=lambda path: len(set(path) & set(flow.path)))]
    same_ends = [path for path in alive if (path[0], path[-1]) == (flow.path[0], flow.path[-1])]
    if fabric.design.routing == "adaptive" and same_ends:
        return same_ends
    return [flow.path] if flow.path in alive else (same_ends or alive)[:1]


def _first_met(job_paths: JobPaths, delay: Floats) -> Floats:
    """A queue forms where flows first meet a narrow link; past it they are already paced."""
    queued = np.zeros_like(delay)
    for job, path in job_paths:
        if delay[job].any():
            hops = list(path)
            added = np.diff(np.maximum.accumulate(delay[job, hops]), prepend=0)
            queued[job, hops] = np.maximum(queued[job, hops], added)
    return queued


def _back_pressure(
    fabric: SimFabric, jobs: int, job_paths: JobPaths, queueing: Floats, storm: Floats
) -> tuple[Floats, Floats]:
    """How long each link is held; and, by job, how long it is held for a queue that the job is not in."""
    held, blocked = storm.copy(), np.tile(storm, (jobs, 1))
    for root in np.flatnonzero((queueing > 0.01) | (storm > 0)).tolist():
        feeding = [(job, path) for job, path in job_paths if root in path]
        fan_in = len({path[0] for _, path in feeding})
        spread = max(SPREAD[fabric.design.technology], INCAST_SPREAD * (fan_in > 3))
        behind = np.zeros(len(held))
        for _, path in feeding:
            for hops, link in enumerate(reversed(path[: path.index(root)])):
                behind[link] = max(storm[root] * PER_HOP, queueing[root] * spread) * PER_HOP**hops
        held = np.maximum(held, behind)
        bystanders = np.setdiff1d(np.arange(jobs), [job for job, _ in feeding])
        blocked[bystanders] = np.maximum(blocked[bystanders], behind)
    return held, blocked


def _compute_s(fabric: SimFabric, job: SimJob, faults: Sequence[Fault]) -> Floats:
    seconds = np.full((len(job.hosts), fabric.design.gpus), job.compute_s)
    row = {host: position for position, host in enumerate(job.hosts)} if job.gpus else {}
    for fault in faults:
        slowed = ((gpu, 1 / share) for gpu, share in fault.clock.items())
        for (host, gpu), factor in (*fault.work.items(), *slowed):
            if host in row:
                seconds[row[host], gpu] *= factor
        for host, wait in (*fault.cpu_wait.items(), *fault.io_wait.items()):
            if host in row and wait > HIDDEN_WAIT:
                seconds[row[host]] /= 1 - wait
    return seconds.ravel()
