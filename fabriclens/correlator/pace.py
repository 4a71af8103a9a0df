"""Did the step slow down, and when? Its usual speed, its full stops and its slow stretches."""

import math
from dataclasses import dataclass

import numpy as np

from fabriclens.correlator.grid import Grid, Mask, Span, merge_spans, quantile, runs
from fabriclens.correlator.progress import Progress
from fabriclens.store.series import Floats

# Less than this is within what a healthy job does by itself.
LEAST_SLOWDOWN = 0.05
# The usual speed is the best one that was held this long: a share of the window, or ten minutes.
USUAL_SHARE, USUAL_ENOUGH_S = 0.06, 600
# Anything shorter is one slow iteration among others.
SHORTEST_STOP_S = 2.5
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
    def grid(self) -> Grid:
        return self.progress.grid

    @property
    def resolution_s(self) -> float:
        return self.progress.resolution_s

    def lost_in(self, span: Span) -> float:
        return float(np.nansum((1 - self.speed) * self.grid.cover([span]) * self.grid.widths))

    def noise(self, seconds: float) -> float:
        """How much the mean speed over this many seconds varies when nothing is wrong."""
        return _noise(self.speed[self.quiet], self.grid.slot_s, seconds)


def find_pace(progress: Progress) -> Pace:
    grid, rate = progress.grid, progress.rate
    stops = _stops(progress)
    working = np.where(grid.mask(stops), np.nan, rate)
    if not np.isfinite(working).any():
        stops, working = [], rate
    usual, plateau = _usual_rate(grid, working, progress.resolution_s)
    slowdowns = _slowdowns(grid, working / usual, plateau, progress.resolution_s)
    quiet = np.isfinite(working) & ~grid.widen(grid.mask(slowdowns), progress.resolution_s)
    if grid.seconds(quiet) < 3 * progress.resolution_s:
        quiet = plateau
    # Mild drift stays out of the baseline, but ordinary scatter belongs in it.
    usual = max(float(grid.mean(working, quiet)), 0.985 * usual)
    return Pace(progress, usual, rate / usual, stops, regular(stops, progress), slowdowns, quiet)


def _scatter(values: Floats, lag: int) -> float:
    """A standard deviation that steps and outliers do not move."""
    steps = np.abs(values[lag:] - values[:-lag])
    return float(np.nan_to_num(quantile(steps, 0.8))) / 1.81


def _noise(values: Floats, slot_s: float, seconds: float) -> float:
    width = max(1, round(seconds / slot_s))
    measurable = min(width, max(1, len(values) // 4))
    if len(values) <= measurable:
        return math.inf
    total = np.concatenate([[0], np.cumsum(values)])
    return float(
        np.std(total[measurable:] - total[:-measurable]) / measurable * math.sqrt(measurable / width)
    )


def _local_level(grid: Grid, rate: Floats, reach_s: float) -> Floats:
    """A moving median, taken at a few points per reach."""
    half = max(2, round(reach_s / grid.slot_s))
    centres = np.arange(0, grid.size, max(1, half // 8))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(rate, half, constant_values=np.nan), 2 * half + 1
    )
    return np.interp(np.arange(grid.size), centres, quantile(windows[centres].T, 0.5))


def _stops(progress: Progress) -> list[Span]:
    grid, rate, resolution = progress.grid, progress.rate, progress.resolution_s
    overall = float(quantile(rate, 0.75))
    level = _local_level(grid, rate, max(45, 5 * resolution))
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
        if (
            deep[first:last].any()
            and stood_s >= SHORTEST_STOP_S
            and worked_s <= (1.7 if exact else 2.4) * resolution
        ):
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


def _usual_rate(grid: Grid, rate: Floats, resolution_s: float) -> tuple[float, Mask]:
    """The top plateau. A median would take a fault that fills most of the window for normal."""
    known_s = grid.seconds(np.isfinite(rate))
    reach = min(5 * resolution_s, known_s / 3)
    smooth = grid.smooth(rate, reach)
    held_s = max(min(USUAL_SHARE * known_s, USUAL_ENOUGH_S), reach)
    top = float(quantile(smooth, 1 - min(0.5, held_s / known_s / 2)))
    scatter = _scatter(smooth / max(top, 1e-12), max(1, round(reach / grid.slot_s)))
    plateau = smooth >= top * (1 - min(0.15, max(0.04, 3.5 * scatter)))
    return max(float(grid.mean(smooth, plateau)), 1e-12), plateau


def _slowdowns(grid: Grid, speed: Floats, plateau: Mask, resolution_s: float) -> list[Span]:
    deficit = 1 - speed
    smooth = grid.smooth(deficit, 3 * resolution_s)
    scatter = _scatter(np.where(plateau, smooth, np.nan), max(1, round(3 * resolution_s / grid.slot_s)))
    slow = smooth > max(LEAST_SLOWDOWN, 2 * scatter)
    # A checkpoint or a lost sample in the middle does not make two slowdowns of one.
    bridged = slow | np.isnan(speed) | (smooth > max(LEAST_SLOWDOWN / 2, scatter))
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
        if seconds >= 1.5 * resolution_s and np.nanmean(stretch) >= max(LEAST_SLOWDOWN, 3.5 * noise):
            found.append((float(grid.edges[first]), float(grid.edges[last])))
    return found


def _best_stretch(gain: Floats) -> tuple[int, int]:
    """The stretch with the largest sum; of equal ones, the shortest."""
    total = np.concatenate([[0], np.cumsum(gain)])
    last = int(np.argmax(total - np.minimum.accumulate(total)))
    return last - int(np.argmin(total[: last + 1][::-1])), last
