"""Stretches in which a step was surely slower than it had been. Getting faster is no loss."""

from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats, Ints
from fabriclens.correlator.pace.change_points import SpeedSeries
from fabriclens.correlator.timegrid import Span

MAX_CHANCE = 1e-3  # Of one such stretch anywhere in the series.
# The least drop of speed that is worth telling, and for how many seconds and readings: a deep one may be
# brief. This is policy, and comes on top of the test.
DEEP_SHARE, PLAIN_SHARE, SMALL_SHARE, SMALL_LASTING_S = 0.22, 0.08, 0.035, 600
LEAST_DECLINES = ((DEEP_SHARE, 12, 8), (PLAIN_SHARE, 45, 4), (SMALL_SHARE, SMALL_LASTING_S, 4))
SMALL_STANDARD_ERRORS = 10  # A small one must come at once and stand far out: real runs creep by as much.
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
        before = _speed_before(speeds, seconds, earlier, first)
        drops = 1 - speeds[first:] / max(before, 1e-9)
        stop = first + int(np.argmin(np.append(drops >= SMALL_SHARE, False)))
        own, is_sudden = slice(first, stop), speeds[earlier[-1]] - speeds[first] >= SMALL_SHARE * before
        if _stands_out(series, before - speeds[own], seconds[own], before, seconds[earlier].sum(), is_sudden):
            found.append(Decline(series.span(cuts[first], cuts[stop]), before))
            is_usual[own], first = False, stop
        else:
            first += 1
    return found


def is_worth_telling(drop: float, seconds: float, reading_s: float) -> bool:
    return any(
        drop >= share and seconds >= max(least_s, readings * reading_s)
        for share, least_s, readings in LEAST_DECLINES
    )


def _speed_before(speeds: Floats, seconds: Floats, earlier: Ints, row: int) -> float:
    def median(rows: Ints | slice) -> float:
        return float(np.quantile(speeds[rows], 0.5, weights=seconds[rows], method="inverted_cdf"))

    # A job that got faster can lose that again, if it then comes back to it.
    before = max(median(earlier), float(min(speeds[earlier[-1]], speeds[row + 1 :].max(initial=0))))
    is_settled = seconds[earlier].sum() >= min(HELD_SHARE * seconds.sum(), HELD_ENOUGH_S)
    return (
        before if is_settled or speeds[row] <= (1 - DEEP_SHARE) * before else min(before, median(slice(None)))
    )


def _stands_out(
    series: SpeedSeries, drops: Floats, seconds: Floats, before: float, before_s: float, is_sudden: bool
) -> bool:
    """Of segments in a row, the deepest one alone or with the next deepest."""
    noise, order = series.levels.noise, np.argsort(-drops)
    lasted, lost = np.cumsum(seconds[order]).tolist(), np.cumsum((seconds * drops)[order]).tolist()
    for lasted_s, lost_s in zip(lasted, lost, strict=True):
        drop = lost_s / lasted_s
        standard_errors = drop / noise.of_step(lasted_s, before_s)
        chance = noise.chance(standard_errors, lasted_s) * len(series.speed)
        chance += series.chance_of_spikes(lost_s / series.reading_s)
        is_clear = drop >= PLAIN_SHARE * before or (is_sudden and standard_errors >= SMALL_STANDARD_ERRORS)
        if chance <= MAX_CHANCE and is_clear and is_worth_telling(drop / before, lasted_s, series.reading_s):
            return True
    return False
