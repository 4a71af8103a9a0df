"""Judge a NIC by what its totals grew by between two readings."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from fabriclens.correlator.causes.common.backpressure import STEADY_NIC_HOLD_SHARE
from fabriclens.correlator.causes.link_errors import MIN_ERRORS, STEADY_ERROR_SHARE
from fabriclens.correlator.causes.silent_loss import STEADY_MISSING_SHARE
from fabriclens.correlator.telemetry.counters import USUAL_PACKET_BYTES
from fabriclens.formats.parsed import UNKNOWN_HOST
from fabriclens.formats.rdma.growth import Growth
from fabriclens.model import units
from fabriclens.model.answers.verdict import Finding, Location, Loss, Verdict
from fabriclens.model.causes import Cause
from fabriclens.service.files.snapshots.job import WITHIN_REACH_S, Job

# A pause frame has no known length. A healthy lossless link sees far fewer than this for each packet.
PAUSES_PER_PACKET = 1e-3


class _Rule(NamedTuple):
    cause: Cause
    kind: str
    column: str
    packets: str
    min_share: float
    action: str
    min_count: int = MIN_ERRORS


_CABLE = "Clean or replace the cable and optics of {}."
_RECEIVER = "Check {}: its PCIe link, ring sizes, PFC settings, driver and firmware."
_FABRIC = "Give the fabric's operator these counts for {}; its switch's counters show what is behind them."
_PATHS = "Test {} against two other hosts, as the loss may be anywhere on its paths."
_RULES = (
    _Rule(Cause.LINK_DOWN, "outages", "link_downs", "rx_packets", 0, _CABLE, min_count=1),
    _Rule(Cause.LINK_ERRORS, "errors", "rx_errors", "rx_packets", STEADY_ERROR_SHARE, _CABLE),
    _Rule(Cause.LINK_ERRORS, "discards", "rx_discards", "rx_packets", STEADY_ERROR_SHARE, _RECEIVER),
    _Rule(Cause.LINK_ERRORS, "discards", "tx_discards", "tx_packets", STEADY_ERROR_SHARE, _FABRIC),
    _Rule(Cause.LINK_ERRORS, "retransmits", "retransmits", "tx_packets", STEADY_MISSING_SHARE, _PATHS),
    _Rule(Cause.PFC_STORM, "pauses", "pause_sent_frames", "rx_packets", PAUSES_PER_PACKET, _RECEIVER),
    _Rule(Cause.CONGESTION, "pauses", "pause_received_frames", "tx_packets", PAUSES_PER_PACKET, _FABRIC),
)


def judge(port: Growth, job: Job, verdict: Verdict) -> Iterator[Finding]:
    """What is no finding becomes a line of the verdict."""
    rules = [rule for rule in _RULES if rule.column in port.amounts]
    if not port.amounts:
        return
    shown = (*(rule.column for rule in rules), "ack_timeouts", "unresponsive_peers")
    grown = port.in_words(column for column in shown if port.amounts.get(column))
    traffic = port.in_words(["rx_packets", "tx_packets"]) or port.in_words(["rx_bytes", "tx_bytes"])
    between = f"between its {port.source} readings" + (
        f", {units.duration(port.seconds)} apart" if port.seconds else ""
    )
    distance = abs(job.distance_s(port.times[0], port.times[-1])) if job.dated and port.seconds else None
    if reason := _why_silent(port, job, distance, counted=bool(rules)):
        verdict.blind_spots.append(
            f"{port.name} counted {grown or traffic or 'nothing'} {between}, but {reason}."
        )
        return
    severe = {rule.cause: rule for rule in reversed(rules) if _is_severe(rule, port)}
    if not severe and not traffic:
        verdict.blind_spots.append(
            f"{port.name} counted {grown or 'nothing'} {between}, but they do not hold its traffic."
        )
        return
    if not severe:
        kinds = ", ".join(dict.fromkeys(rule.kind for rule in rules))
        state = f"counted only {grown}" if grown else f"is clean (no new {kinds})"
        verdict.ruled_out.append(f"Link: {port.name} {state} {between}, with {traffic}.")
        return
    if len(job.hosts) == 1:
        verdict.blind_spots.append(f"{port.name} counted {grown} {between}, but the job ran on one host.")
        return
    verdict.blind_spots.append(
        f"Totals do not show when {port.name} had its trouble, what that cost, or that the job used it."
    )
    for rule in reversed(severe.values()):
        yield Finding(
            cause=rule.cause.value,
            location=Location(device=None if port.device == UNKNOWN_HOST else port.device, port=port.port),
            steps=verdict.steps,
            intervals=[Loss(start=verdict.window.start, end=verdict.window.end)],
            confidence="medium" if distance == 0 else "low",
            evidence=[
                f"it counted {grown} {between}",
                *filter(None, [traffic and f"in that time: {traffic}"]),
            ],
            action=rule.action.format(port.name),
        )


def _why_silent(port: Growth, job: Job, distance_s: float | None, *, counted: bool) -> str | None:
    """Why the readings say nothing of this job."""
    if not counted:
        return "its driver's names for errors and pauses are not known"
    if distance_s and distance_s > WITHIN_REACH_S:
        return f"that was {units.duration(distance_s)} from the job's time"
    if job.hosts and port.device not in (*job.hosts, UNKNOWN_HOST):
        return "it is not on one of the job's known hosts"
    if not any(port.amounts.values()):
        return "an idle link shows no faults"
    return None


def _is_severe(rule: _Rule, port: Growth) -> bool:
    paused_s = port.amounts.get(rule.column.removesuffix("frames") + "s")
    if paused_s is not None and port.seconds:
        return paused_s >= STEADY_NIC_HOLD_SHARE * port.seconds
    carried = port.amounts.get(rule.packets.replace("packets", "bytes"), math.inf)
    packets = port.amounts.get(rule.packets, carried / USUAL_PACKET_BYTES)
    return port.amounts[rule.column] >= max(rule.min_count, rule.min_share and rule.min_share * packets)
