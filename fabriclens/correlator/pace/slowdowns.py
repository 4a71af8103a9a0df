"""Did the step slow down, and when? Its usual speed, its full stops and its slow stretches."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.pace.signals import Progress
from fabriclens.correlator.timegrid import Span, TimeGrid, merge_spans, quantile, runs

# Less than this is within what a healthy job does by itself.
MIN_SLOWDOWN = 0.05
# The usual speed is the best one that was held this long: a share of the window, or ten minutes.
USUAL_SHARE, USUAL_ENOUGH_S = 0.06, 600
LITTLE_SCATTER = 0.018
# Anything shorter is one slow iteration among others.
MIN_STOP_S = 2.5
# A checkpoint's spacing wanders with the pace between checkpoints.
REGULAR_TOLERANCE = 0.12


@dataclass(frozen=True)
class Pace:
    progress: Progress
    usual_rate: float
    speed: Floats
    """On the progress grid; 1 is usual."""
    stops: list[Span]
    """Stretches without any work, such as a checkpoint or an outage."""
    regular_stops: list[Span]
    slowdowns: list[Span]
    """Stretches of slower work."""
    quiet: Mask

    @property
    def grid(self) -> TimeGrid:
        return self.progress.grid

    @property
    def resolution_s(self) -> float:
        return self.progress.resolution_s

    def lost_in(self, span: Span) -> float:
        return float(np.nansum((1 - self.speed) * self.grid.cover([span]) * self.grid.widths))

    def levels(self, span: Span, splits: int = 2) -> list[Span]:
        """Cut a slowdown where its depth changes, as it does when a second fault comes or goes."""
        known = np.flatnonzero(self.grid.mask([span]) & ~self.grid.mask(self.stops) & np.isfinite(self.speed))
        least = math.ceil(4 * self.resolution_s / self.grid.slot_s)
        if not splits or len(known) < 2 * least + 1:
            return [span]
        total, before = np.cumsum(self.speed[known]), np.arange(least, len(known) - least)
        after = len(known) - before
        change = np.abs(total[before - 1] / before - (total[-1] - total[before - 1]) / after)
        best = int(np.argmax(change**2 * before * after))
        if change[best] < max(
            1.5 * MIN_SLOWDOWN, 5 * self.noise(min(before[best], after[best]) * self.grid.slot_s)
        ):
            return [span]
        cut = float(self.grid.edges[known[before[best]]])
        return [*self.levels((span[0], cut), splits - 1), *self.levels((cut, span[1]), splits - 1)]

    def noise(self, seconds: float, apart_from: Iterable[Span] = ()) -> float:
        """How much the mean speed over this many seconds varies when nothing is wrong."""
        return _noise(self.speed[self.quiet & ~self.grid.mask(apart_from)], self.grid.slot_s, seconds)


def find_pace(progress: Progress) -> Pace:
    grid, rate = progress.grid, progress.rate
    stops = _stops(progress)
    working = np.where(grid.mask(stops), np.nan, rate)
    if not np.isfinite(working).any():
        stops, working = [], rate
    reach_s, scatter = _smoothing(grid, working, progress.resolution_s)
    usual, plateau = _usual_rate(grid, working, reach_s, scatter)
    slowdowns = _slowdowns(grid, working / usual, plateau, progress.resolution_s, reach_s, scatter)
    quiet = np.isfinite(working) & ~grid.widen(grid.mask(slowdowns), progress.resolution_s)
    if grid.seconds(quiet) < 3 * progress.resolution_s:
        quiet = plateau
    # Mild drift stays out of the baseline, but ordinary scatter belongs in it.
    usual = max(float(grid.mean(working, quiet)), 0.975 * usual)
    return Pace(progress, usual, rate / usual, stops, regular(stops, progress), slowdowns, quiet)


def _scatter(values: Floats, lag: int, *, robust: bool = False) -> float:
    """A standard deviation that steps and outliers do not move; if robust, not even many of them."""
    steps = np.abs(values[lag:] - values[:-lag])
    share, normal_value = (0.55, 1.07) if robust else (0.8, 1.81)
    return float(np.nan_to_num(quantile(steps, share))) / normal_value


def _noise(values: Floats, slot_s: float, seconds: float) -> float:
    width = max(1, round(seconds / slot_s))
    measurable = min(width, max(1, len(values) // 4))
    if len(values) <= measurable:
        return math.inf
    total = np.concatenate([[0], np.cumsum(values)])
    return float(
        np.std(total[measurable:] - total[:-measurable]) / measurable * math.sqrt(measurable / width)
    )


def _local_level(grid: TimeGrid, rate: Floats, reach_s: float) -> Floats:
    """A moving median, taken at a few points per reach."""
    half = max(2, round(reach_s / grid.slot_s))
    centres = np.arange(0, grid.size, max(1, half // 8))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(rate, half, constant_values=np.nan), 2 * half + 1
    )
    return np.interp(np.arange(grid.size), centres, quantile(windows[centres].T, 0.5))


def _stops(progress: Progress) -> list[Span]:
    reach_s = max(45, 5 * progress.resolution_s)
    # A stop as long as the reach is its own local level. One long iteration shows against a wider one.
    wider = _stops_within(progress, 5 * reach_s) if progress.signal == "iterations" else []
    return merge_spans(_stops_within(progress, reach_s) + wider)


def _stops_within(progress: Progress, reach_s: float) -> list[Span]:
    grid, rate, resolution = progress.grid, progress.rate, progress.resolution_s
    # A job may stand still for most of its time.
    overall = float(quantile(rate, 0.75) or rate[rate > 0].max(initial=0))
    level = _local_level(grid, rate, reach_s)
    scatter = _scatter(rate, max(1, round(resolution / grid.slot_s))) / max(overall, 1e-12)
    exact = progress.signal == "iterations"
    deep = (rate < level * (1 - max(0.5 if exact else 0.15, min(0.6, 3.2 * scatter)))) | (
        rate < 0.05 * overall
    )
    low = deep if exact else deep | (rate < level * (1 - max(0.05, min(0.3, scatter))))
    # A sampled stop is smeared over the samples at its two ends.
    low &= grid.widen(deep, resolution)
    stops = []
    for first, last in runs(low):
        before = max(float(np.nanmax(level[first:last], initial=0)), 0.5 * overall)
        worked_s = float(rate[first:last].sum()) * grid.slot_s / before
        stood_s = (last - first) * grid.slot_s - worked_s
        # A long iteration is one reading, however slow its neighbours are.
        readings = worked_s / resolution * (before / overall if exact else 1)
        if deep[first:last].any() and stood_s >= MIN_STOP_S and readings <= (2.2 if exact else 2.4):
            # The slots at its two ends hold a part of it.
            first -= bool(exact and first > 0 and rate[first - 1] < 0.9 * level[first - 1])
            last += bool(exact and last < grid.size and rate[last] < 0.9 * level[last])
            stops.append((float(grid.edges[first]), float(grid.edges[last])))
    return stops


def regular(stops: list[Span], progress: Progress) -> list[Span]:
    """Stops that recur every so many iterations, or every so many seconds."""
    if len(stops) < 3:
        return []
    grid = progress.grid
    middles = np.array([(start + end) / 2 for start, end in stops])
    rate = np.nan_to_num(progress.rate, nan=float(quantile(progress.rate, 0.5)))
    work = np.concatenate([[0], np.cumsum(rate * grid.widths)])
    best = np.zeros(len(stops), bool)
    for at, length in (
        (middles, grid.end - progress.began),
        (np.interp(middles, grid.edges, work), work[-1]),
    ):
        gaps = np.diff(at)
        for period in np.unique(np.quantile(gaps, np.linspace(0.1, 1, 7), method="nearest")):
            following = np.searchsorted(at, at + period * (1 - REGULAR_TOLERANCE)).clip(max=len(at) - 1)
            linked = np.abs(at[following] - at - period) <= REGULAR_TOLERANCE * period
            chain = linked.copy()
            chain[following[linked]] = True
            if linked.sum() >= max(2, 0.6 * (length / period - 2)) and chain.sum() > best.sum():
                best = chain
    return [stop for stop, regular in zip(stops, best, strict=True) if regular]


def _smoothing(grid: TimeGrid, rate: Floats, resolution_s: float) -> tuple[float, float]:
    """The least smoothing that leaves little scatter, so that short bursts survive; and that scatter."""
    level, known_s = max(float(quantile(rate, 0.75)), 1e-12), grid.seconds(np.isfinite(rate))
    single = _scatter(rate / level, max(1, round(resolution_s / grid.slot_s)), robust=True)
    for readings in (1.5, 2, 3, 5):
        reach = min(readings * resolution_s, known_s / 3)
        measured = _scatter(grid.smooth(rate, reach) / level, max(1, round(reach / grid.slot_s)), robust=True)
        # Noise shrinks with smoothing. What grows with it is the bursts themselves.
        if (scatter := min(measured, 1.2 * single / math.sqrt(readings))) <= LITTLE_SCATTER:
            break
    return reach, scatter


def _usual_rate(grid: TimeGrid, rate: Floats, reach_s: float, scatter: float) -> tuple[float, Mask]:
    """The top plateau. A median would take a fault that fills most of the window for normal."""
    known_s = grid.seconds(np.isfinite(rate))
    smooth = grid.smooth(rate, reach_s)
    held_s = max(min(USUAL_SHARE * known_s, USUAL_ENOUGH_S), 3 * reach_s)
    top = float(quantile(smooth, 1 - min(0.5, held_s / known_s / 2)))
    plateau = smooth >= top * (1 - min(0.15, max(0.04, 5 * scatter)))
    return max(float(grid.mean(smooth, plateau)), 1e-12), plateau


def _slowdowns(
    grid: TimeGrid, speed: Floats, plateau: Mask, resolution_s: float, reach_s: float, scatter: float
) -> list[Span]:
    deficit = 1 - speed
    smooth = grid.smooth(deficit, reach_s)
    slow = smooth > max(MIN_SLOWDOWN, 2 * scatter)
    # A checkpoint or a lost sample in the middle does not make two slowdowns of one.
    bridged = slow | np.isnan(speed) | (smooth > max(MIN_SLOWDOWN / 2, scatter))
    found = []
    for start, end in merge_spans(grid.spans(bridged), gap=resolution_s):
        inside = grid.mask([(start, end)])
        if not (slow & inside).any():
            continue
        level = float(quantile(smooth[slow & inside], 0.3))
        first, last = _best_stretch(np.where(inside, np.nan_to_num(deficit - level / 2), -1.0))
        stretch = deficit[first:last]
        seconds = np.isfinite(stretch).sum() * grid.slot_s
        noise = _noise(speed[plateau], grid.slot_s, seconds)
        if seconds >= 1.5 * resolution_s and np.nanmean(stretch) >= max(MIN_SLOWDOWN, 3.5 * noise):
            found.append((float(grid.edges[first]), float(grid.edges[last])))
    return found


def _best_stretch(gain: Floats) -> tuple[int, int]:
    """The stretch with the largest sum; of equal ones, the shortest."""
    total = np.concatenate([[0], np.cumsum(gain)])
    last = int(np.argmax(total - np.minimum.accumulate(total)))
    return last - int(np.argmin(total[: last + 1][::-1])), last
