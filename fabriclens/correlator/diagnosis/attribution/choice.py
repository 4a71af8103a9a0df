"""Suspects are taken one at a time, the best fit first, each against what those before it left unexplained.

No lost second is counted twice.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.suspects import Suspect
from fabriclens.correlator.diagnosis.attribution.bursts import blur_of, is_circumstantial
from fabriclens.correlator.diagnosis.attribution.fit import (
    Fit,
    Round,
    fit_suspect,
    may_be_symptom,
    routine,
)
from fabriclens.correlator.pace.slowdowns import Pace
from fabriclens.correlator.timegrid import Span, merge_spans, overlap, ratio
from fabriclens.correlator.window import StepWindow
from fabriclens.model.causes import Cause

# A suspect that fits at least this well, against the best, is preferred if it lies nearer the root.
CLOSE_FIT, CIRCUMSTANTIAL_CLOSE_FIT = 0.55, 0.9
LOCATED_CLOSE_FIT = 0.25  # For a port, against the same trouble in the NICs' finer samples.
MAX_FINDINGS = 8
HIDDEN_SHARE = 0.7  # Of its time. A suspect that lies so far within a confirmed one cannot be cleared.
# The step must have been seen without a suspect for this share of its time, or this long, to compare.
HEALTHY_SHARE, HEALTHY_ENOUGH_S, HEALTHY_READINGS = 0.04, 300, 2
MAX_STEADY_SHARE, STEADY_GAP_BLURS = 0.95, 4
SMEAR_WEIGHT = 1e-3  # Sampling smears a loss past its cause's edges. That goes to whoever has no rival there.


@dataclass(frozen=True)
class AttributedSuspect:
    suspect: Suspect
    during: Mask
    spans: list[Span]
    lost: Floats | None
    """Seconds per bin; None where there is nothing to measure the loss against."""
    fit: Fit | None = None
    """None if the step was never seen without it."""
    rivals: list[Fit] = field(default_factory=list)
    """Others that fit the same time about as well."""

    @property
    def compared(self) -> bool:
        return self.fit is not None


@dataclass
class Attribution:
    confirmed: list[AttributedSuspect] = field(default_factory=list)
    harmless: list[Suspect] = field(default_factory=list)
    coinciding: list[Suspect] = field(default_factory=list)
    """Present only while something nearer the root was."""
    unproven: list[Suspect] = field(default_factory=list)
    """Too mild to confirm, with no healthy time to compare with."""


def attribute(window: StepWindow, suspects: list[Suspect]) -> Attribution:
    result = Attribution()
    suspects = [s for s in suspects if (s.active & window.judged).any()]
    steady = [s for s in suspects if not _comparable(window, s)]
    waiting = [s for s in suspects if _comparable(window, s)]
    if window.pace:
        chosen = _choose(window, window.pace, waiting)
        result.confirmed, fits = _share_out(window, window.pace, chosen), [fit for fit, _ in chosen]
        taken = np.any([np.zeros(window.grid.size, bool), *(fit.during for fit in fits)], axis=0)
        for suspect in waiting:
            if any(fit.suspect is suspect for fit in fits):
                continue
            if suspect.glimpsed:
                steady.append(replace(suspect, active=window.judged))
            else:
                hidden = (suspect.active & taken).sum() > HIDDEN_SHARE * suspect.active.sum()
                (result.coinciding if hidden else result.harmless).append(suspect)
    for suspect in sorted(steady, key=_precedence):
        earlier = [culprit for culprit in result.confirmed if not culprit.compared]
        if not suspect.severe:
            result.unproven.append(suspect)
        elif any(_is_symptom(suspect, root.suspect) for root in earlier) or len(earlier) >= MAX_FINDINGS:
            result.coinciding.append(suspect)
        else:
            result.confirmed = [c for c in result.confirmed if not _is_late_for(window, c, suspect)]
            result.confirmed.append(_steady_culprit(window, suspect, result.confirmed))
    return result


def _precedence(suspect: Suspect) -> tuple[bool, int, float]:
    return suspect.indirect, suspect.cause.traits.precedence, -suspect.strength


def _comparable(window: StepWindow, suspect: Suspect) -> bool:
    if not window.pace:
        return False
    without_s = float(window.judged_s[~window.grid.widen(suspect.active, blur_of(window, suspect))].sum())
    enough_s = min(HEALTHY_SHARE * float(window.judged_s.sum()), HEALTHY_ENOUGH_S)
    return without_s >= max(HEALTHY_READINGS * window.pace.resolution_s, enough_s)


def _choose(window: StepWindow, pace: Pace, suspects: list[Suspect]) -> list[tuple[Fit, list[Fit]]]:
    """Each with its rivals."""
    left = Round(window, pace, suspects, window.deficit, np.zeros(window.grid.size, bool))
    chosen: list[tuple[Fit, list[Fit]]] = []
    while len(chosen) < MAX_FINDINGS and (fits := _fits(left)):
        # What may be a mere symptom sets the standard only if nothing else comes near it.
        best = max(fits, key=lambda fit: fit.gain * (CLOSE_FIT if fit.suspect.indirect else 1))
        rivals = [
            fit
            for fit in fits
            if fit.gain >= _close_fit(fit.suspect, best.suspect) * best.gain
            and (fit.during & best.during).sum() >= 0.5 * fit.during.sum()
        ]
        pick = min(rivals, key=lambda fit: (*_precedence(fit.suspect), -fit.gain))
        chosen.append((pick, [fit for fit in rivals if fit is not pick]))
        left = replace(
            left,
            suspects=[suspect for suspect in left.suspects if suspect is not pick.suspect],
            residual=left.residual - pick.level,
            claimed=left.claimed | window.grid.widen(pick.during, blur_of(window, pick.suspect)),
        )
    return chosen


def _fits(left: Round) -> list[Fit]:
    """A slow flank counts against a suspect, unless one that is not of its own crowd may explain it."""
    direct = [suspect for suspect in left.suspects if not suspect.indirect]
    present = sum((s.active for s in direct), np.zeros(left.window.grid.size, np.int64))
    of_hosts = sum(s.active * 1 for s in direct if s.of_hosts)
    congested = sum(s.active * 1 for s in direct if s.cause is Cause.CONGESTION)
    fits = []
    for suspect in left.suspects:
        own = suspect.active * (not suspect.indirect)
        crowd = of_hosts if suspect.of_hosts else congested if suspect.cause is Cause.CONGESTION else own
        fits.append(fit_suspect(left, suspect, (present - crowd > 0) & ~left.claimed))
    found = [fit for fit in fits if fit]
    # A busy host pauses no NIC, so it is no root of pauses that fit as well as it does.
    paused = [fit for fit in found if fit.suspect.indirect and fit.suspect.cause is Cause.CONGESTION]
    return [fit for fit in found if not (fit.suspect.of_hosts and any(_covers(it, fit) for it in paused))]


def _covers(fit: Fit, other: Fit) -> bool:
    return fit.gain >= other.gain and bool(
        (fit.during & other.during).sum() > HIDDEN_SHARE * other.during.sum()
    )


def _close_fit(rival: Suspect, best: Suspect) -> float:
    if best.indirect and not best.location and best.cause.traits.of_network and not rival.indirect:
        return LOCATED_CLOSE_FIT if rival.cause.traits.of_network else CLOSE_FIT
    lenient = not is_circumstantial(rival) or best.cause is rival.cause or may_be_symptom(best)
    return CLOSE_FIT if lenient else CIRCUMSTANTIAL_CLOSE_FIT


def _is_symptom(suspect: Suspect, root: Suspect) -> bool:
    if suspect.indirect or suspect.cause in (Cause.CONGESTION, Cause.BAD_PLACEMENT):
        return True
    elsewhere = suspect.location and root.location and suspect.location.device != root.location.device
    return suspect.cause.traits.symptom and not elsewhere and root.cause is not suspect.cause


def _is_late_for(window: StepWindow, culprit: AttributedSuspect, root: Suspect) -> bool:
    """The ranks of a host that is slow all along are later at some times than at others."""
    host = root.location and not root.location.port and root.location.device
    if not host or not culprit.suspect.cause.traits.symptom or root.cause.traits.symptom:
        return False
    ranks = set(culprit.suspect.explain(culprit.during).ranks)
    return bool(ranks) and ranks <= set(window.placement.ranks_on(host))


def _share_out(
    window: StepWindow, pace: Pace, chosen: list[tuple[Fit, list[Fit]]]
) -> list[AttributedSuspect]:
    grid, claims = window.grid, []
    for fit, _ in chosen:
        smear = SMEAR_WEIGHT * grid.widen(fit.during, blur_of(window, fit.suspect))
        claims.append(float(grid.mean(fit.level, fit.during)) * np.where(fit.during, 1, smear))
    total, confirmed = np.sum(claims, axis=0), []
    for (fit, rivals), claim in zip(chosen, claims, strict=True):
        share = np.nan_to_num(ratio(claim, total))
        around = np.where(share > 1 - SMEAR_WEIGHT, fit.around, 0)
        lost = np.nan_to_num(ratio(window.deficit - around, 1 - around)) * window.judged_s * share
        lost[routine(window, fit.suspect)] = 0
        confirmed.append(
            AttributedSuspect(fit.suspect, fit.during, _spans(window, pace, fit), lost, fit, rivals)
        )
    return confirmed


def _spans(window: StepWindow, pace: Pace, fit: Fit) -> list[Span]:
    spans, blur = window.grid.spans(fit.during), blur_of(window, fit.suspect)
    if fit.suspect.exact:
        return [span for span in fit.suspect.exact if any(overlap(span, other) for other in spans)]
    if pace.resolution_s >= blur:
        return spans

    def sharpened(time: float, side: int) -> float:
        """The job's own clock is finer than the samples."""
        near = [slowdown[side] for slowdown in pace.slowdowns if abs(slowdown[side] - time) <= blur]
        return min(near, key=lambda edge: abs(edge - time), default=time)

    sharp = [(sharpened(start, 0), sharpened(end, 1)) for start, end in spans]
    return merge_spans(new if new[1] > new[0] else old for new, old in zip(sharp, spans, strict=True))


def _steady_culprit(
    window: StepWindow, suspect: Suspect, earlier: list[AttributedSuspect]
) -> AttributedSuspect:
    lost = None
    if suspect.steady_share is not None:
        working = window.judged_s if window.pace else window.grid.widths
        left = working - sum(
            (culprit.lost for culprit in earlier if culprit.lost is not None), np.zeros_like(working)
        )
        lost = np.where(suspect.active, np.maximum(left, 0) * min(suspect.steady_share, MAX_STEADY_SHARE), 0)
    spans = merge_spans(window.grid.spans(suspect.active), gap=STEADY_GAP_BLURS * blur_of(window, suspect))
    return AttributedSuspect(suspect, suspect.active & window.judged, list(suspect.exact) or spans, lost)
