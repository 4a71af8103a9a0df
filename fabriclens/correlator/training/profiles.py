"""Profiler traces: where each rank's time went, and the rank that the others wait for."""

from collections import defaultdict

import numpy as np

from fabriclens.correlator.training.step_log import StepLog
from fabriclens.model import units
from fabriclens.model.answers.verdict import Finding, Location, RankTime
from fabriclens.model.causes import Cause
from fabriclens.store.queries.job_logs import RankProfile

# The late rank waits least: by this share of the trace, and this share of what the others wait.
MIN_LATE_SHARE, MAX_WAIT_SHARE = 0.1, 0.5
MIN_EXPLAINED_SHARE = 0.5  # of their wait, by its longer computing or idling


def rank_times(log: StepLog) -> list[RankTime]:
    by_rank: dict[int, list[RankProfile]] = defaultdict(list)
    for profile in log.profiles:
        by_rank[profile.rank].append(profile)
    return [
        RankTime(
            rank=rank,
            host=own[0].host or None,
            compute_s=round(sum(p.compute_s for p in own), 6),
            exposed_communication_s=round(sum(p.exposed_communication_s for p in own), 6),
            idle_s=round(sum(p.duration_s - p.compute_s - p.exposed_communication_s for p in own), 6),
        )
        for rank, own in by_rank.items()
    ]


def find_late_rank(log: StepLog, times: list[RankTime]) -> Finding | None:
    if len(times) < 2:
        return None
    late = min(times, key=lambda time: time.exposed_communication_s)
    others = [time for time in times if time is not late]
    seconds = [(time.compute_s, time.exposed_communication_s, time.idle_s) for time in others]
    compute, waited, idle = np.median(seconds, axis=0)
    lost_s = float(waited) - late.exposed_communication_s
    waits_least = late.exposed_communication_s <= MAX_WAIT_SHARE * min(wait for _, wait, _ in seconds)
    if lost_s < MIN_LATE_SHARE * (compute + waited + idle) or not waits_least:
        return None
    computes = late.compute_s - compute >= late.idle_s - idle
    own, usual = (late.compute_s, compute) if computes else (late.idle_s, idle)
    if own - usual < MIN_EXPLAINED_SHARE * lost_s:
        return None
    size = log.settings.get("world size", "")
    evidence = [
        f"rank {late.rank} waited {units.duration(late.exposed_communication_s)} in collectives, "
        f"and the others {units.duration(float(waited))}: the late rank waits least",
        f"it {'computed' if computes else 'was idle'} for {units.duration(own)} (the others: "
        f"{units.duration(float(usual))})",
    ]
    partial = size.isdecimal() and int(size) > len(times)
    evidence += [f"only {len(times)} of {size} ranks left a trace"] * partial
    action = (
        "Compare its kernels with another rank's: the same ones, slower, mean its GPU; more of them "
        "mean uneven work."
        if computes
        else "Its GPU waits for its host: look at its data loader, its CPU binding and other processes there."
    )
    return Finding(
        cause=Cause.SLOW_RANK.value,
        location=Location(device=late.host) if late.host else None,
        ranks=[late.rank],
        intervals=[log.loss(log.span, lost_s)],
        lost_s=round(lost_s, 3),
        confidence="low" if partial else "medium",
        evidence=evidence,
        action=action,
    )
