"""Confirm a suspect only if the step slowed when it came and recovered when it went.

Suspects are taken one at a time, the best fit first, each against what those before it left
unexplained. No lost second is counted twice.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.suspects import Suspect
from fabriclens.correlator.pace.slowdowns import Pace
from fabriclens.correlator.timegrid import Span, merge_spans, overlap, quantile, ratio
from fabriclens.correlator.window import StepWindow
from fabriclens.model.causes import Cause

MIN_STEP = 0.045
STANDARD_ERRORS = 3.5
# Of a suspect's time, this much must be slow.
MIN_PRECISION, CIRCUMSTANTIAL_PRECISION = 0.55, 0.8
# Of the slowdown in its time, this much must come and go with it.
CIRCUMSTANTIAL_STEP = 0.65
# Or else this much of its time must be in bursts that begin and end with a change of pace.
MIN_MATCHED = 0.85
# One late iteration is a hiccup, not a finding.
MIN_LOST_S, MIN_ITERATIONS, MIN_SAMPLES = 3.0, 2.5, 1.0
# A suspect that fits at least this well, against the best, is preferred if it lies nearer the root.
CLOSE_FIT, CIRCUMSTANTIAL_CLOSE_FIT = 0.55, 0.9
MAX_FINDINGS = 8


@dataclass(frozen=True)
class AttributedSuspect:
    suspect: Suspect
    during: Mask
    spans: list[Span]
    lost: Floats | None
    """Seconds per bin; None where there is nothing to measure the loss against."""
    compared: bool
    """Whether the step was seen without it."""


@dataclass
class Attribution:
    confirmed: list[AttributedSuspect] = field(default_factory=list)
    harmless: list[Suspect] = field(default_factory=list)
    coinciding: list[Suspect] = field(default_factory=list)
    """Present only while something nearer the root was."""
    unproven: list[Suspect] = field(default_factory=list)
    """Too mild to confirm, with no healthy time to compare with."""


@dataclass(frozen=True)
class _Burst:
    span: Span
    inside: Mask
    seconds: float
    depth: float
    """The mean deficit in it."""
    step: float
    """How much deeper that is than the time around it."""


@dataclass(frozen=True)
class _Fit:
    suspect: Suspect
    during: Mask
    level: Floats
    """The deficit that it accounts for in each bin."""
    gain: float


def attribute(window: StepWindow, suspects: list[Suspect]) -> Attribution:
    result = Attribution()
    suspects = [s for s in suspects if (s.active & window.judged).any()]
    steady = [s for s in suspects if not _comparable(window, s)]
    waiting = [s for s in suspects if _comparable(window, s)]
    if window.pace:
        fits = _choose(window, window.pace, waiting)
        result.confirmed = _share_out(window, window.pace, fits)
        taken = np.any([np.zeros(window.grid.size, bool), *(fit.during for fit in fits)], axis=0)
        for suspect in waiting:
            if any(fit.suspect is suspect for fit in fits):
                continue
            if suspect.glimpsed:
                steady.append(replace(suspect, active=window.judged))
            else:
                hidden = (suspect.active & taken).sum() > 0.7 * suspect.active.sum()
                (result.coinciding if hidden else result.harmless).append(suspect)
    for suspect in sorted(steady, key=_precedence):
        earlier = [culprit for culprit in result.confirmed if not culprit.compared]
        if not suspect.severe:
            result.unproven.append(suspect)
        elif any(_is_symptom(suspect, root.suspect) for root in earlier) or len(earlier) >= MAX_FINDINGS:
            result.coinciding.append(suspect)
        else:
            result.confirmed.append(_steady_culprit(window, suspect, result.confirmed))
    return result


def _precedence(suspect: Suspect) -> tuple[bool, int, float]:
    return suspect.indirect, suspect.cause.traits.precedence, -suspect.strength


def _blur(window: StepWindow, suspect: Suspect) -> float:
    """How far the two sets of samples may disagree about an edge."""
    own = 0 if suspect.exact else suspect.blur_s or window.interval_s
    return max(own, window.pace.resolution_s if window.pace else 0, window.grid.slot_s)


def _comparable(window: StepWindow, suspect: Suspect) -> bool:
    if not window.pace:
        return False
    without_s = float(window.judged_s[~window.grid.widen(suspect.active, _blur(window, suspect))].sum())
    return without_s >= max(2 * window.pace.resolution_s, min(0.04 * window.judged_s.sum(), 300))


def _choose(window: StepWindow, pace: Pace, suspects: list[Suspect]) -> list[_Fit]:
    residual, chosen = window.deficit.copy(), list[_Fit]()
    claimed = np.zeros(window.grid.size, bool)
    while suspects and len(chosen) < MAX_FINDINGS:
        present = np.sum([s.active & (not s.indirect) for s in suspects], axis=0)
        congested = np.sum([s.active & (s.cause is Cause.CONGESTION) for s in suspects], axis=0)
        fits = []
        for suspect in suspects:
            # Busy ports come in crowds, and do not vouch for each other.
            own = congested if suspect.cause is Cause.CONGESTION else suspect.active * (not suspect.indirect)
            if fit := _fit(window, pace, suspect, residual, claimed, (present - own > 0) & ~claimed):
                fits.append(fit)
        if not fits:
            break
        # What may be a mere symptom sets the standard only if nothing else comes near it.
        best = max(fits, key=lambda fit: fit.gain * (CLOSE_FIT if fit.suspect.indirect else 1))
        rivals = [
            fit
            for fit in fits
            if fit.gain >= _close_fit(fit.suspect, best.suspect) * best.gain
            and (fit.during & best.during).sum() >= 0.5 * fit.during.sum()
        ]
        pick = min(rivals, key=lambda fit: _precedence(fit.suspect))
        chosen.append(pick)
        residual -= pick.level
        claimed |= window.grid.widen(pick.during, _blur(window, pick.suspect))
        suspects = [suspect for suspect in suspects if suspect is not pick.suspect]
    return chosen


def _close_fit(rival: Suspect, best: Suspect) -> float:
    lenient = not _circumstantial(rival) or best.cause is rival.cause or _may_be_symptom(best)
    return CLOSE_FIT if lenient else CIRCUMSTANTIAL_CLOSE_FIT


def _fit(
    window: StepWindow, pace: Pace, suspect: Suspect, residual: Floats, claimed: Mask, others: Mask
) -> _Fit | None:
    """`claimed` is the time of the suspects already confirmed, `others` that of those that may yet be."""
    grid, blur = window.grid, _blur(window, suspect)
    weight = np.where(np.isnan(residual) | _routine(window, suspect), 0, window.judged_s)
    bursts = _bursts(window, pace, suspect, np.nan_to_num(residual), weight, others)
    seconds = sum(burst.seconds for burst in bursts)
    if not bursts:
        return None
    step = sum(burst.step * burst.seconds for burst in bursts) / seconds
    noise = pace.noise(seconds / len(bursts), [(b.span[0] - blur / 2, b.span[1] + blur / 2) for b in bursts])
    if not step >= max(MIN_STEP, STANDARD_ERRORS * noise / math.sqrt(len(bursts))):
        return None
    shallow = step < CIRCUMSTANTIAL_STEP * sum(burst.depth * burst.seconds for burst in bursts) / seconds
    if shallow and _circumstantial(suspect) and not _edges_match(pace, bursts, blur):
        return None
    smooth = grid.smooth(np.where(weight > 0, residual, np.nan), 3 * pace.resolution_s)
    level, during, slow_s = np.zeros(grid.size), np.zeros(grid.size, bool), 0.0
    for burst in bursts:
        if burst.step >= 0.25 * step:
            during |= grid.mask([burst.span])
            slow = burst.inside & (smooth >= burst.depth - 0.7 * burst.step)
            slow_s += min(burst.seconds, weight[slow].sum() + blur)
            level[burst.inside] = burst.step
            if burst.seconds > 6 * pace.resolution_s:
                # The median leaves a second fault inside this one for the next round to find.
                median = float(quantile(smooth[burst.inside], 0.5))
                level[burst.inside] = max(burst.step + median - burst.depth, burst.step / 2)
    slowed = float(np.nan_to_num(window.deficit[during]) @ weight[during] / weight[during].sum())
    # A sample already spans many iterations.
    readings = MIN_ITERATIONS if window.iteration_s else MIN_SAMPLES * (1 + 0.5 * _circumstantial(suspect))
    lasted = weight[during].sum() >= readings * pace.resolution_s or slowed > 0.5 or suspect.exact
    material = lasted and slowed >= MIN_STEP and step * seconds >= MIN_LOST_S
    material = material and step <= suspect.most_deficit
    precision = CIRCUMSTANTIAL_PRECISION if _circumstantial(suspect) else MIN_PRECISION
    if material and slow_s >= precision * seconds and _adds_enough(suspect, during, claimed, step):
        return _Fit(suspect, during, level, seconds * step**2)
    return None


def _edges_match(pace: Pace, bursts: list[_Burst], blur: float) -> bool:
    """Whether the pace changed at both ends of all bursts but blips, be it only between slow levels."""
    changes = np.array([time for span in pace.slowdowns for level in pace.levels(span) for time in level])
    if not len(changes):
        return False
    matched = [b for b in bursts if all(np.abs(changes - time).min() <= 1.5 * blur for time in b.span)]
    return sum(b.seconds for b in matched) >= MIN_MATCHED * sum(b.seconds for b in bursts)


def _circumstantial(suspect: Suspect) -> bool:
    """Busy links and busy hosts come and go all day; only their timing speaks against them."""
    return suspect.indirect or (suspect.cause.traits.everyday and not suspect.plain)


def _bursts(
    window: StepWindow, pace: Pace, suspect: Suspect, deficit: Floats, weight: Floats, others: Mask
) -> list[_Burst]:
    grid, blur = window.grid, _blur(window, suspect)
    apart = ~grid.widen(suspect.active, blur / 2)
    if suspect.unseen is not None:
        apart &= ~suspect.unseen

    def mean(mask: Mask) -> float:
        return float(ratio(deficit[mask] @ weight[mask], weight[mask].sum()))

    def typical(mask: Mask) -> float:
        """A checkpoint or an outage in part of a side is not that side's level."""
        level = mean(mask)
        return min(level, max(0, float(quantile(deficit[mask], 0.5)))) if level > MIN_STEP else level

    bursts = []
    for start, end in merge_spans(grid.spans(suspect.active), gap=1.1 * blur):
        inside = grid.mask([(start, end)]) & (weight > 0)
        if not inside.any():
            continue
        reach = blur + max(3 * pace.resolution_s, min(end - start, 90))
        sides = [
            grid.mask([span]) & apart & (weight > 0) for span in ((start - reach, start), (end, end + reach))
        ]
        # A brief gap before the next burst is too smeared to show a recovery.
        enough_s = min(3 * pace.resolution_s, max(map(grid.seconds, sides)))
        sides = [side for side in sides if side.any() and grid.seconds(side) >= enough_s] or [apart]
        # It must stand out on both sides, except where another suspect may be what goes on there.
        taken = [(side & others).sum() > 0.5 * side.sum() for side in sides]
        flanks = [
            min(mean(side), 0) if is_taken else typical(side & ~others)
            for side, is_taken in zip(sides, taken, strict=True)
        ]
        # A side that is slower still has a fault of its own, which says nothing against a plain one.
        second_fault = not _circumstantial(suspect) and max(flanks) > mean(inside) + MIN_STEP
        if len(sides) == 2 and (all(taken) or second_fault):
            flanks = [min(map(mean, sides))]
        level = max(flanks) if max(flanks) > MIN_STEP else sum(flanks) / len(flanks)
        if not math.isnan(level):
            bursts.append(
                _Burst((start, end), inside, float(weight[inside].sum()), mean(inside), mean(inside) - level)
            )
    return bursts


def _routine(window: StepWindow, suspect: Suspect) -> Mask:
    """Regular stops are checkpoints, unless this suspect turns up for most of them."""
    stops, spans = window.regular_pauses, window.grid.spans(suspect.active)
    regular = window.grid.cover(stops) > 0.3
    met = sum(any(overlap(stop, span) for span in spans) for stop in stops[:200])
    brief = window.grid.seconds(suspect.active) < 3 * window.grid.seconds(regular)
    recurs = met > 0.6 * min(200, len(stops)) and brief
    return np.zeros_like(regular) if recurs else regular


def _adds_enough(suspect: Suspect, during: Mask, claimed: Mask, step: float) -> bool:
    """Inside time that is already explained, only a plain second fault counts."""
    if (during & ~claimed).sum() >= 0.4 * during.sum():
        return True
    return step >= 2 * MIN_STEP and not _may_be_symptom(suspect)


def _may_be_symptom(suspect: Suspect) -> bool:
    return suspect.indirect or suspect.cause.traits.symptom


def _is_symptom(suspect: Suspect, root: Suspect) -> bool:
    if suspect.indirect or suspect.cause in (Cause.CONGESTION, Cause.BAD_PLACEMENT):
        return True
    elsewhere = suspect.location and root.location and suspect.location.device != root.location.device
    return suspect.cause.traits.symptom and not elsewhere and root.cause is not suspect.cause


def _share_out(window: StepWindow, pace: Pace, fits: list[_Fit]) -> list[AttributedSuspect]:
    grid = window.grid
    claims = []
    for fit in fits:
        depth = float(grid.mean(fit.level, fit.during))
        # Sampling smears a loss past its cause's edges.
        claims.append(
            np.where(fit.during, depth, 1e-3 * depth * grid.widen(fit.during, _blur(window, fit.suspect)))
        )
    total, lost = np.sum(claims, axis=0), np.nan_to_num(window.deficit) * window.judged_s
    return [
        AttributedSuspect(
            fit.suspect,
            fit.during,
            _spans(window, pace, fit),
            np.where(_routine(window, fit.suspect), 0, lost * np.nan_to_num(ratio(claim, total))),
            compared=True,
        )
        for fit, claim in zip(fits, claims, strict=True)
    ]


def _spans(window: StepWindow, pace: Pace, fit: _Fit) -> list[Span]:
    spans, blur = window.grid.spans(fit.during), _blur(window, fit.suspect)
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
        lost = np.where(suspect.active, np.maximum(left, 0) * min(suspect.steady_share, 0.95), 0)
    spans = merge_spans(window.grid.spans(suspect.active), gap=4 * _blur(window, suspect))
    return AttributedSuspect(
        suspect, suspect.active & window.judged, list(suspect.exact) or spans, lost, compared=False
    )
