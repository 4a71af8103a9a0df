"""A suspect's bursts, each against the step's pace on either side of it."""

import math
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.suspects import Suspect
from fabriclens.correlator.pace.slowdowns import Pace
from fabriclens.correlator.timegrid import Span, merge_spans, overlap, quantile, ratio
from fabriclens.correlator.window import StepWindow

MIN_STEP = 0.045  # Policy: less than this share of the speed is not worth a finding.
# The edges match if this much of a suspect's time is in bursts whose ends lie this near a change of pace.
MIN_MATCHED_SHARE, EDGE_BLURS = 0.85, 1.5
SAME_STRETCH_SHARE = 0.7  # Of both. A burst and a slow stretch that share this much began and ended together.
JOINED_BLURS = 1.1  # A gap of one sample does not make two bursts.
FLANK_READINGS, MAX_FLANK_S = 3, 90  # The time beside a burst that it is compared with.


@dataclass(frozen=True)
class Burst:
    span: Span
    inside: Mask
    seconds: float
    beside_s: float
    depth: float
    """The mean deficit in it."""
    step: float
    """How much deeper that is than the time around it."""
    around: float
    """The deficit that both sides have."""


def blur_of(window: StepWindow, suspect: Suspect) -> float:
    """How far the two sets of samples may disagree about an edge."""
    own = 0 if suspect.exact else suspect.blur_s or window.interval_s
    return max(own, window.pace.resolution_s if window.pace else 0, window.grid.slot_s)


def is_circumstantial(suspect: Suspect) -> bool:
    """Busy links and busy hosts come and go all day; only their timing speaks against them."""
    return suspect.indirect or (suspect.cause.traits.everyday and not suspect.plain)


def _is_sharp(span: Span, changes: Floats, blur: float) -> bool:
    return all(np.abs(changes - time).min(initial=math.inf) <= EDGE_BLURS * blur for time in span)


def edges_match(pace: Pace, bursts: list[Burst], blur: float) -> bool:
    """Whether the pace changed at both ends of all bursts but blips, be it only between slow levels."""
    matched_s = sum(burst.seconds for burst in bursts if _is_sharp(burst.span, pace.changes, blur))
    return matched_s >= MIN_MATCHED_SHARE * sum(burst.seconds for burst in bursts)


def edge_chance(pace: Pace, blur: float) -> float:
    """That both ends of a burst at a random time lie at changes of pace."""
    return float(len(pace.changes) * 2 * EDGE_BLURS * blur / pace.series.seconds) ** 2


def _its_stretch(pace: Pace, suspect: Suspect, burst: Span, blur: float) -> Span | None:
    """The slow stretch that is this burst's, although its signal came late, ended early or lost samples."""
    if suspect.of_hosts and not suspect.vouched_deficit and not _is_sharp(burst, pace.changes, blur):
        return None
    near = (span for span in pace.slowdowns if overlap(span, burst))
    for span in (part for whole in near for part in (whole, *pace.levels(whole))):
        if overlap(span, burst) >= SAME_STRETCH_SHARE * max(span[1] - span[0], burst[1] - burst[0]):
            return span
    return None


def find_bursts(
    window: StepWindow, pace: Pace, suspect: Suspect, deficit: Floats, weight: Floats, others: Mask
) -> list[Burst]:
    """`others` is the time of the suspects that may explain a slow flank."""
    grid, blur = window.grid, blur_of(window, suspect)
    apart = ~grid.widen(suspect.active, blur / 2)
    if suspect.unseen is not None:
        apart &= ~suspect.unseen

    working = (weight > 0) & ~grid.mask(pace.regular_stops)

    def mean(mask: Mask) -> float:
        return float(ratio(deficit[mask] @ weight[mask], weight[mask].sum()))

    def typical(mask: Mask) -> float:
        """A checkpoint or an outage in part of a side is not that side's level."""
        level = mean(mask)
        return min(level, max(0, float(quantile(deficit[mask], 0.5)))) if level > MIN_STEP else level

    bursts = []
    for start, end in merge_spans(grid.spans(suspect.active), gap=JOINED_BLURS * blur):
        inside = grid.mask([(start, end)]) & (weight > 0)
        if not inside.any():
            continue
        reach = blur + max(FLANK_READINGS * pace.resolution_s, min(end - start, MAX_FLANK_S))
        first, last, beside = start, end, apart & working
        if stretch := _its_stretch(pace, suspect, (start, end), blur):
            # Neither the rest of that stretch nor a slowdown after a recovery is the pace without it.
            first, last = min(start, stretch[0]), max(end, stretch[1])
            beside &= ~grid.mask(span for span in pace.slowdowns if not overlap(span, stretch))
        sides = [grid.mask([span]) & beside for span in ((first - reach, first), (last, last + reach))]
        # A brief gap before the next burst is too smeared to show a recovery.
        enough_s = min(FLANK_READINGS * pace.resolution_s, max(map(grid.seconds, sides)))
        sides = [side for side in sides if side.any() and grid.seconds(side) >= enough_s] or [apart]
        # It must stand out on both sides, except where another suspect may be what goes on there.
        taken = [(side & others).sum() > 0.5 * side.sum() for side in sides]
        flanks = [
            min(mean(side), 0) if is_taken else typical(side & ~others)
            for side, is_taken in zip(sides, taken, strict=True)
        ]
        # A side that is slower still has a fault of its own, which says nothing against a plain one.
        is_plain = stretch or not is_circumstantial(suspect)
        second_fault = is_plain and max(flanks) > mean(inside) + MIN_STEP
        if len(sides) == 2 and (all(taken) or second_fault):
            flanks = [min(map(mean, sides))]
        level = max(flanks) if max(flanks) > MIN_STEP else sum(flanks) / len(flanks)
        if not math.isnan(level):
            seconds, beside_s = float(weight[inside].sum()), float(sum(weight[side].sum() for side in sides))
            depth = mean(inside)
            bursts.append(Burst((start, end), inside, seconds, beside_s, depth, depth - level, min(flanks)))
    return bursts
