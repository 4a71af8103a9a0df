"""A switch's clock offset, from the lag between what the two ends of its cables counted."""

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.correlator.telemetry.cable_ends import CableEnds, moving_mean
from fabriclens.correlator.timegrid import average, ratio, runs
from fabriclens.model.clocks import MAX_CORRECTED_S

MAX_SERIES = 6  # Those that vary most. The others add little but cost.
# Each end's polls cut a job's bursts differently. A mean over some leaves the changes of pace;
# the longer one is blunter, and is tried where the shorter leaves too much noise.
SMOOTHED_POLLS = (4, 12)
MIN_OVERLAP_POLLS, MIN_OVERLAP_SHARE = 12, 0.5  # Short pieces match by chance.
# The running total must stray from a steady one by this many polls' traffic. Bursts that beat with the
# polls stray by less, and their beats match at a false lag.
MIN_STRAY_POLLS = 1.5
MAX_MISMATCH_SHARE = 0.15  # Of the variance. With more, the two ends did not count the same.
RIVAL_FACTOR = 2.5  # A lag whose mismatch is less than this many times the best cannot be ruled out.
MIN_MISMATCH_SHARE = 1e-3  # A closer match is luck, and must not rule out its rivals.
MAX_DOUBT_POLLS = 6  # The width of the lags that cannot be ruled out, unless the offset itself is larger.


def clock_offset_s(ends: CableEnds, poll_s: float) -> float | None:
    """How far the upper end is ahead: 0 if it may well be in step, None if the traffic cannot tell."""
    offsets = (_offset_s(ends, poll_s, polls * poll_s) for polls in SMOOTHED_POLLS)
    return next((offset for offset in offsets if offset is not None), None)


def _offset_s(ends: CableEnds, poll_s: float, smoothed_s: float) -> float | None:
    upper, lower = (moving_mean(rows, ends.slots(smoothed_s)) for rows in (ends.upper, ends.lower))
    level = average(lower.T)
    spread = np.sqrt(average((lower.T - level) ** 2))
    stray = np.ptp(np.nancumsum(lower - level[:, None], axis=1), axis=1) * ends.slot_s
    varying = np.flatnonzero((stray > MIN_STRAY_POLLS * poll_s * level) & np.isfinite(upper).any(axis=1))
    if not len(rows := varying[np.argsort(-spread[varying], kind="stable")[:MAX_SERIES]]):
        return None
    upper, lower = ((series[rows] - level[rows, None]) / spread[rows].max() for series in (upper, lower))
    reach = ends.slots(MAX_CORRECTED_S + poll_s)
    mismatch = _mismatch(upper, lower, reach, ends.slots(MIN_OVERLAP_POLLS * poll_s))
    best = int(np.argmin(np.nan_to_num(mismatch, nan=np.inf)))
    if not mismatch[best] <= MAX_MISMATCH_SHARE:
        return None
    # Periodic traffic matches at several lags, and a slow drift at a wide range of them.
    (first, stop), *rivals = runs(mismatch <= RIVAL_FACTOR * max(mismatch[best], MIN_MISMATCH_SHARE))
    bounded = first > 0 and stop < len(mismatch) and np.isfinite(mismatch[[first - 1, stop, reach]]).all()
    if rivals or not bounded or stop - first > max(ends.slots(MAX_DOUBT_POLLS * poll_s), abs(best - reach)):
        return None
    if first <= reach < stop:
        return 0.0
    curve, slope, _ = np.polyfit([-1, 0, 1], mismatch[best - 1 : best + 2], 2)
    return float(best - reach - slope / (2 * curve)) * ends.slot_s


def _mismatch(upper: Floats, lower: Floats, reach: int, least_slots: int) -> Floats:
    """For each lag up to the reach: the squared difference, as a share of both ends' variance."""
    from scipy.signal import fftconvolve

    one, other = (
        np.stack([np.isfinite(rows), np.nan_to_num(rows), np.nan_to_num(rows) ** 2])
        for rows in (upper, lower)
    )
    padded = np.pad(one, [(0, 0), (0, 0), (reach, reach)])
    sums = fftconvolve(padded[[0, 1, 2, 0, 0, 1]], other[[0, 0, 0, 1, 2, 1], :, ::-1], "valid", axes=2)
    count, upper_sum, upper_squares, lower_sum, lower_squares, products = sums
    squares = upper_squares + lower_squares
    variance = squares - (upper_sum**2 + lower_sum**2) / np.maximum(count, 1)
    overlap = count.max(axis=0)
    enough = overlap >= max(least_slots, MIN_OVERLAP_SHARE * overlap.max())
    return np.where(enough, ratio((squares - 2 * products).sum(axis=0), variance.sum(axis=0)), np.nan)
