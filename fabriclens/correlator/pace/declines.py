"""Stretches in which a step was surely slower than it had been. Getting faster is no loss."""

from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats, Ints
from fabriclens.correlator.pace.change_points import SpeedSeries
from fabriclens.correlator.timegrid import Span

MAX_CHANCE = 1e-3  # Of one such stretch anywhere in the series.
# The least drop of speed that is worth telling, and for how many seconds and readings. This is policy, and
# comes on top of the test. In a short job a deep drop may be brief: these seconds, and this share of the job.
DEEP_SHARE, PLAIN_SHARE, SMALL_SHARE, SMALL_LASTING_S = 0.22, 0.08, 0.035, 600
LEAST_DECLINES = ((PLAIN_SHARE, 45, 4), (SMALL_SHARE, SMALL_LASTING_S, 4))
DEEP_LASTING_S, BRIEF_SHARE, DEEP_READINGS = 12, 0.04, 8
LEAST_LOST_SHARE, ENOUGH_LOST_S = 0.005, 60  # And it must cost this share of the time, or this much.
# Real runs creep down by this much and recover. Less counts if it came at once, and a small drop must also
# stand this many standard errors out.
CREEP_SHARE, SMALL_STANDARD_ERRORS = 0.16, 10
SUDDEN_SHARE, EDGE_SHARE, EDGE_READINGS = 0.6, 0.2, 5  # Of the drop, within this part of the two levels.
# A run settles at first. Against all but a deep drop, a speed counts once it was held for this share or time.
HELD_SHARE, HELD_ENOUGH_S = 0.15, 1800


@dataclass(frozen=True)
class Decline:
    span: Span
    before: float
    """The speed to compare it with."""


def find_declines(series: SpeedSeries) -> list[Decline]:
    cuts, speeds = series.levels.cuts, series.levels.speeds
    seconds, is_usual = np.diff(cuts) * series.reading_s, np.ones(len(speeds), bool)
    found, first = [], 1
    while first < len(speeds):
        earlier = np.flatnonzero(is_usual[:first])
        before, least = _speed_before(speeds, seconds, earlier, first)
        drops = 1 - speeds[first:] / max(before, 1e-9)
        stop = first + int(np.argmin(np.append(drops >= least, False)))
        own, fall = slice(first, stop), _fall_at(series, *cuts[first - 1 : first + 2])
        if _stands_out(series, before - speeds[own], seconds[own], before, seconds[earlier].sum(), fall):
            found.append(Decline(series.span(cuts[first], cuts[stop]), before))
            is_usual[own], first = False, stop
        else:
            first += 1
    return found


def is_worth_telling(drop: float, seconds: float, reading_s: float, window_s: float) -> bool:
    brief_s = max(DEEP_LASTING_S, BRIEF_SHARE * window_s)
    return drop * seconds >= min(ENOUGH_LOST_S, LEAST_LOST_SHARE * window_s) and any(
        drop >= share and seconds >= max(least_s, readings * reading_s)
        for share, least_s, readings in ((DEEP_SHARE, brief_s, DEEP_READINGS), *LEAST_DECLINES)
    )


def _fall_at(series: SpeedSeries, before: int, cut: int, after: int) -> float:
    """How far the speed falls right at a cut. On a slope that is a small part of the levels' difference."""
    reach = max(EDGE_READINGS, round(EDGE_SHARE * min(cut - before, after - cut)))
    return float(
        np.median(series.speed[max(before, cut - reach) : cut]) - np.median(series.speed[cut:after][:reach])
    )


def _speed_before(speeds: Floats, seconds: Floats, earlier: Ints, row: int) -> tuple[float, float]:
    """With the least drop from it that counts."""

    def median(rows: Ints | slice) -> float:
        return float(np.quantile(speeds[rows], 0.5, weights=seconds[rows], method="inverted_cdf"))

    # A job that got faster can lose that again, if it then comes back to it.
    before = max(median(earlier), float(min(speeds[earlier[-1]], speeds[row + 1 :].max(initial=0))))
    is_settled = seconds[earlier].sum() >= min(HELD_SHARE * seconds.sum(), HELD_ENOUGH_S)
    if is_settled or before <= (1 + SMALL_SHARE) * median(slice(None)):
        return before, SMALL_SHARE
    return (
        (before, DEEP_SHARE)
        if speeds[row] <= (1 - DEEP_SHARE) * before
        else (median(slice(None)), SMALL_SHARE)
    )


def _stands_out(
    series: SpeedSeries, drops: Floats, seconds: Floats, before: float, before_s: float, fall: float
) -> bool:
    """Of segments in a row, the deepest one alone or with the next deepest."""
    noise, order = series.levels.noise, np.argsort(-drops)
    lasted, lost = np.cumsum(seconds[order]).tolist(), np.cumsum((seconds * drops)[order]).tolist()
    for lasted_s, lost_s in zip(lasted, lost, strict=True):
        drop = lost_s / lasted_s
        standard_errors = drop / noise.of_step(lasted_s, before_s)
        chance = noise.chance(standard_errors, lasted_s) * len(series.speed)
        chance += series.chance_of_spikes(lost_s / series.reading_s)
        is_plain = drop >= PLAIN_SHARE * before or standard_errors >= SMALL_STANDARD_ERRORS
        is_clear = drop >= CREEP_SHARE * before or (is_plain and fall >= SUDDEN_SHARE * drop)
        matters = is_worth_telling(drop / before, lasted_s, series.reading_s, series.seconds)
        if chance <= MAX_CHANCE and is_clear and matters:
            return True
    return False
