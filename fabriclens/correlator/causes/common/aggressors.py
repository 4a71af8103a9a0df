"""Which other jobs feed a congested port. Being able to reach it is not enough to be named."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.causes.common.backpressure import hold_rise
from fabriclens.correlator.jobs.placement import StepPlacement
from fabriclens.correlator.telemetry.counters import PACKET_MEASURES
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units

MIN_SENT_SHARE = 0.08  # Of the port's traffic. A job that sends less did not fill it.
MAX_NICS = 128  # Of each other job, to bound what is read.
# A NIC is in a port's queue if its notices rose this much, and by this share of the largest rise.
QUEUED_RISE_FACTOR, MIN_QUEUED_SHARE = 1.3, 0.2
# A job joined in if it sends this much more than usual, and that is this share of what the port gained.
SENT_RISE_FACTOR, MIN_GAIN_SHARE = 1.5, 0.3
NOTICES_RISE_FACTOR, MIN_NOTICES_PER_S = 3, 10.0  # Some congestion notices are everyday.
BYSTANDER_SHARE = 0.1  # Of the pauses or notices of the job that got most. With fewer, a job only stood by.
MIN_SLOWED_SHARE = 0.06  # Of its usual traffic. A job that shares the queue slows with it.


@dataclass(frozen=True)
class Aggressors:
    jobs: list[str]
    certain: bool
    evidence: list[str]
    doubts: list[str]


@dataclass(frozen=True)
class _Sender:
    """What a job's NICs did, in amounts per second."""

    job: str
    routed: bool
    sent: float
    usually_sent: float
    notified: float
    usually_notified: float
    held: float
    sent_into_queue: float
    """By those of its NICs that the port's queue slowed."""


def find_aggressors(window: StepWindow, port: Port, during: Mask) -> Aggressors:
    if port not in window.topology.peers:
        return Aggressors([], False, [], [])
    seen = window.traffic.seen_shares(port, during)
    if seen is not None:
        others = {job: share for job, share in sorted(seen.items()) if job != window.placement.job}
        shares = {job: share for job, share in others.items() if share >= MIN_SENT_SHARE}
        lines = [f"job {job} sent {units.percent(shares[job])} of its sampled traffic" for job in shares]
        if shares or sum(seen.values()) > 1 - MIN_SENT_SHARE:
            lines = lines or ["the sampled traffic on it is all this job's own"]
            return Aggressors(list(shares), bool(shares), lines, [])
    carried = window.mean(window.counters.sent([port])[0], during)
    senders = [sender for sender in _senders(window, port, during) if sender.sent >= MIN_SENT_SHARE * carried]
    routed = [sender for sender in senders if sender.routed]
    lines = [f"job {s.job} is routed over it and sent {units.bit_rate(s.sent)}" for s in routed]
    unrouted = [sender for sender in senders if not sender.routed]
    inferred, reasons = _infer(window, port, unrouted, bool(routed), during)
    for sender in unrouted:
        if sender not in inferred and sender.sent_into_queue >= MIN_SENT_SHARE * carried:
            inferred.append(sender)
            reasons.append(
                f"job {sender.job} sent {units.bit_rate(sender.sent_into_queue)} from NICs on {port.device} "
                "that its queue slowed too"
            )
    if senders and not routed and not inferred:
        reasons.append(f"jobs that may also cross it: {units.listing([s.job for s in senders])}")
    doubt = "The aggressors are inferred from their NICs' counters; sFlow on the switches would show them."
    jobs = sorted(sender.job for sender in (*routed, *inferred))
    return Aggressors(jobs, bool(routed), lines + reasons, [doubt] if inferred else [])


def _senders(window: StepWindow, port: Port, during: Mask) -> list[_Sender]:
    topology, traffic, grid, counters = window.topology, window.traffic, window.grid, window.counters
    lower = topology.cable(port)[0]
    steps: dict[str, list[StepPlacement]] = defaultdict(list)
    routed = set()
    for other in traffic.neighbours(during, port):
        own, tier = traffic.nics_of(other), topology.tiers.get(lower.device)
        # Cheap to rule out: the links of a leaf carry only jobs that have a NIC on it.
        near = lower in own if tier == 0 else tier != 1 or lower.device in window.leaves_of(own)
        if near and (basis := traffic.basis(port, during, other)):
            steps[other.job].append(other)
            if basis != "possible":
                routed.add(other.job)
    senders, queued = [], nics_in_queue(window, port, during) if steps else set()
    for job, placements in steps.items():
        nics = _feeding_nics(window, port, placements)
        alive = grid.cover((s.start, s.end) for s in traffic.steps_near(port) if s.job == job) > 0
        sent, usually_sent, notified, usually_notified, held, usually_held = (
            float(np.nansum(mean))
            for series in (counters.sent(nics), counters.own("cnp_received", nics), counters.held(nics))
            for mean in window.contrast(np.where(alive, series, 0), during)
        )
        feeding = [nic for nic in nics if nic in queued and nic not in window.nics]
        into_queue = float(np.nansum(grid.mean(np.where(alive, counters.sent(feeding), 0), during)))
        rates = (sent, usually_sent, notified, usually_notified, held - usually_held, into_queue)
        senders.append(_Sender(job, job in routed, *rates))
    return senders


def nics_in_queue(window: StepWindow, port: Port, during: Mask) -> set[Port]:
    """For a leaf's uplink. A switch pauses only the senders that fill it, and marks all of them alike.

    Further up, the held links in between pause and mark bystanders too.
    """
    topology = window.topology
    nics = [topology.peers[other] for other in topology.ports_of(port.device) if topology.faces_host(other)]
    if topology.faces_host(port):
        return set()
    counters = window.counters_for(("cnp_received", *PACKET_MEASURES))
    notified, usually = window.contrast(counters.per_packet("cnp_received", nics), during)
    more_notified = np.where(notified > QUEUED_RISE_FACTOR * usually, notified - usually, 0)
    rises = more_notified if more_notified.any() else np.nan_to_num(hold_rise(window, nics, during, False))
    return {nic for nic, rise in zip(nics, rises, strict=True) if rise > MIN_QUEUED_SHARE * rises.max()}


def _feeding_nics(window: StepWindow, port: Port, placements: list[StepPlacement]) -> list[Port]:
    """The job's NICs on the sending side of the port; NICs that it shares with this job tell nothing."""
    topology, peers = window.topology, window.topology.peers
    nics = sorted({nic for step in placements for nic in window.traffic.nics_of(step) if nic in peers})
    nics = [nic for nic in nics if nic not in window.nics] or nics
    behind = [nic for nic in nics if peers[nic].device == port.device and not topology.faces_host(port)]
    elsewhere = [nic for nic in nics if nic != peers[port] and peers[nic].device != peers[port].device]
    return (behind or elsewhere)[:MAX_NICS]


def _infer(
    window: StepWindow, port: Port, senders: list[_Sender], explained: bool, during: Mask
) -> tuple[list[_Sender], list[str]]:
    """Among jobs that may cross the port, the best evidence that there is."""
    now, usual = window.contrast(window.counters.sent([port])[0], during)
    if np.isnan(usual) and len(senders) == 1 and not explained:
        return senders, [f"job {senders[0].job} is the only other job that may cross it"]
    risen = [s for s in senders if s.sent > SENT_RISE_FACTOR * s.usually_sent]
    if risen := [s for s in risen if s.sent - s.usually_sent > MIN_GAIN_SHARE * (now - usual)]:
        # Pauses reach the NICs of jobs that feed the port, and so do its congestion notices.
        held, notices = (
            BYSTANDER_SHARE * max(s.held for s in risen),
            BYSTANDER_SHARE * max(s.notified for s in risen),
        )
        named = [s for s in risen if s.held > held or s.notified > notices] or risen
        return named, [
            f"job {s.job} may cross it and sent {units.bit_rate(s.sent)} (usually "
            f"{units.bit_rate(s.usually_sent)})"
            for s in named
        ]
    if explained:
        return [], []
    notified = [
        s for s in senders if s.notified > max(MIN_NOTICES_PER_S, NOTICES_RISE_FACTOR * s.usually_notified)
    ]
    notified = [
        s for s in notified if s.notified >= BYSTANDER_SHARE * max(other.notified for other in notified)
    ]
    if notified:
        return notified, [
            f"job {s.job} may cross it and got {units.number(s.notified)} congestion notices/s "
            f"(usually {units.number(s.usually_notified)})"
            for s in notified
        ]
    slowed = [s for s in senders if s.sent < (1 - MIN_SLOWED_SHARE) * s.usually_sent]
    if len(slowed) == 1:
        return slowed, [
            f"job {s.job} may cross it and slowed with it, by {units.percent(1 - s.sent / s.usually_sent)}"
            for s in slowed
        ]
    return [], []
