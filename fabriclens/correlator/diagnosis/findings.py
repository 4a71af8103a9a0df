"""Turn confirmed suspects into findings: clipped to the window asked about, and one per root."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fabriclens.arrays import Floats
from fabriclens.correlator.causes.common.suspects import Explanation
from fabriclens.correlator.diagnosis.attribution.confidence import confidence_of
from fabriclens.correlator.timegrid import Span, overlap, ratio
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model.answers.reports import Victim
from fabriclens.model.answers.verdict import Finding, Location, Loss
from fabriclens.model.causes import CABLE_CAUSES, Cause
from fabriclens.model.times import moment

# For ordering only: what a confirmed cause is taken to cost where the loss cannot be measured.
ASSUMED_SHARE = 0.2


@dataclass(frozen=True)
class StepFinding:
    """A finding of one step."""

    finding: Finding
    doubts: list[str]


def step_finding(
    window: StepWindow,
    cause: Cause,
    location: Location | None,
    explanation: Explanation,
    spans: Sequence[Span],
    lost: Floats | None,
    margin_s: float | None = None,
) -> StepFinding | None:
    """`lost` is in seconds per bin. None if it all lies outside the window asked about."""
    first, last = window.focus
    inside = window.grid.cover([window.focus])
    asked = [(max(span[0], first), min(span[1], last)) for span in spans if overlap(span, window.focus)]
    if not asked:
        return None
    total = None
    losses: Sequence[float | None] = [None] * len(asked)
    if lost is not None:
        total = max(0.0, float(lost @ inside))
        parts = [max(1e-6, float(lost @ window.grid.cover([span]))) for span in asked]
        losses = [round(total * float(ratio(part, sum(parts))), 2) for part in parts]
    peer = window.topology.peers.get(Port(location.device or "", location.port or "")) if location else None
    finding = Finding(
        cause=cause.value,
        location=location,
        peer=peer.location if peer else None,
        mechanism=explanation.mechanism,
        steps=[window.placement.step],
        ranks=explanation.ranks,
        aggressors=explanation.aggressors,
        intervals=[
            Loss(start=moment(round(start, 3)), end=moment(round(end, 3)), lost_s=loss)
            for (start, end), loss in zip(asked, losses, strict=True)
        ],
        lost_s=None if total is None else round(total, 1),
        lost_range_s=None if total is None or margin_s is None else _range(total, margin_s),
        confidence=confidence_of(explanation.doubts),
        evidence=explanation.evidence,
        action=explanation.action,
    )
    return StepFinding(finding, explanation.doubts)


def _range(lost_s: float, margin_s: float) -> tuple[float, float]:
    return round(max(0, lost_s - margin_s), 1), round(lost_s + margin_s, 1)


def rounded(lost_s: float) -> float:
    """A trace may be of a few milliseconds."""
    return round(lost_s, 1 if lost_s >= 1 else 3)


def total_lost_s(parts: Iterable[Finding | Loss | Victim]) -> float | None:
    """None if no part's loss is known."""
    known = [part.lost_s for part in parts if part.lost_s is not None]
    return sum(known) if known else None


def cost(finding: Finding) -> float:
    if finding.lost_s is None:
        return ASSUMED_SHARE * sum(interval.seconds for interval in finding.intervals)
    return finding.lost_s


def _joined(spans: Iterable[Loss]) -> list[Loss]:
    """Both directions of a cable may suffer at once."""
    joined: list[Loss] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start < (last := joined[-1]).end:
            lost_s = total_lost_s((last, span))
            joined[-1] = Loss(start=last.start, end=max(last.end, span.end), lost_s=lost_s)
        else:
            joined.append(span)
    return joined


def combine(findings: Iterable[Finding]) -> list[Finding]:
    """One finding per root across steps, the costliest first. Its evidence is from its costliest step."""
    by_root = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: -cost(finding)):
        ranks = tuple(finding.ranks) if finding.cause == Cause.SLOW_RANK else ()
        ends = (finding.location, finding.peer) if finding.cause in CABLE_CAUSES else (finding.location,)
        by_root[finding.cause, finding.title, frozenset(ends), ranks].append(finding)
    combined = []
    for parts in by_root.values():
        lost_s = total_lost_s(parts)
        margins = [p.lost_range_s[1] - (p.lost_s or 0) for p in parts if p.lost_range_s]
        update = {
            "lost_range_s": _range(lost_s or 0, math.hypot(*margins)) if len(margins) == len(parts) else None,
            "steps": sorted({step for part in parts for step in part.steps}),
            "aggressors": sorted({job for part in parts for job in part.aggressors}),
            "intervals": _joined(span for part in parts for span in part.intervals),
            "lost_s": lost_s and rounded(lost_s),
        }
        combined.append(parts[0].model_copy(update=update))
    return sorted(combined, key=lambda finding: -cost(finding))
