"""A step's full stops, and which of them keep a rhythm as checkpoints and evaluations do."""

import math

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.pace.signals import Progress
from fabriclens.correlator.timegrid import Span, TimeGrid, merge_spans, quantile, runs

MIN_STOP_S = 2.5  # Anything shorter is one slow iteration among others.
NEAR_S, NEAR_READINGS, WIDER_FACTOR = 45, 5, 5  # The time on each side that a stop is compared with.
# A stop lies this far below the speed around it, or this many times the scatter up to a limit. In samples it
# is smeared, so less will do, and its edges are shallower still.
DEEP_SHARE, SAMPLED_DEEP_SHARE, DEEP_SIGMAS, MAX_DEEP_SHARE = 0.5, 0.15, 3.2, 0.6
MIN_EDGE_SHARE, MAX_EDGE_SHARE = 0.05, 0.3
AVERAGED_ITERATIONS, AVERAGED_S = 2.5, 8
NO_WORK_SHARE, PARTLY_STOPPED_SHARE = 0.05, 0.9
MAX_READINGS, MAX_SAMPLED_READINGS = 2.2, 2.4  # With more work in it, it is a slow stretch.
JUMP_QUANTILE, JUMP_SIGMAS = 0.8, 1.81  # That quantile of the distance between two normal values.
REGULAR_TOLERANCE = 0.12  # A checkpoint's spacing wanders with the pace between checkpoints.
EXACT_TOLERANCE = 0.02
# Of a rhythm's turns, some are lost or hidden by a slowdown. With more stops than turns, it is a crowd.
MIN_TURNS_SHARE, MAX_TURNS_SHARE, TRIED_PERIODS = 0.6, 1.25, 7
# Among few stops no rhythm is significant, and the innocent reading holds.
MAX_CHANCE, FEW_STOPS = 1e-3, 8
SIZE_CLASSES = (3, 10)  # The long stops are also tried alone: checkpoints among many short stalls.
ALIKE_SHARE = 0.25  # So are those of about one length, as each of a job's chores takes its own time.


def find_stops(progress: Progress) -> list[Span]:
    reach_s = max(NEAR_S, NEAR_READINGS * progress.resolution_s)
    # A stop as long as the reach is its own local level. One long iteration shows against a wider one.
    wider = _stops_within(progress, WIDER_FACTOR * reach_s) if progress.is_exact else []
    return merge_spans(_stops_within(progress, reach_s) + wider)


def _local_level(grid: TimeGrid, rate: Floats, reach_s: float) -> Floats:
    """A moving median, taken at a few points per reach."""
    half = max(2, round(reach_s / grid.slot_s))
    centres = np.arange(0, grid.size, max(1, half // 8))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(rate, half, constant_values=np.nan), 2 * half + 1
    )
    return np.interp(np.arange(grid.size), centres, quantile(windows[centres].T, 0.5))


def _stops_within(progress: Progress, reach_s: float) -> list[Span]:
    grid, resolution = progress.grid, progress.resolution_s
    rate, exact = progress.rate / progress.working_rate, progress.is_exact
    # A line of the log that gives the mean of many iterations smears a stop, as a sample does.
    averaged = not exact or resolution > max(AVERAGED_ITERATIONS / progress.working_rate, AVERAGED_S)
    level, lag = _local_level(grid, rate, reach_s), max(1, round(resolution / grid.slot_s))
    scatter = float(np.nan_to_num(quantile(np.abs(rate[lag:] - rate[:-lag]), JUMP_QUANTILE))) / JUMP_SIGMAS
    depth = max(SAMPLED_DEEP_SHARE if averaged else DEEP_SHARE, min(MAX_DEEP_SHARE, DEEP_SIGMAS * scatter))
    deep = (rate < level * (1 - depth)) | (rate < NO_WORK_SHARE)
    low = deep if exact else deep | (rate < level * (1 - np.clip(scatter, MIN_EDGE_SHARE, MAX_EDGE_SHARE)))
    # A sampled stop is smeared over the samples at its two ends.
    low &= grid.widen(deep, resolution)
    stops = []
    for first, last in runs(low):
        before = max(float(np.nanmax(level[first:last], initial=0)), 0.5)
        worked_s = float(rate[first:last].sum()) * grid.slot_s / before
        stood_s = (last - first) * grid.slot_s - worked_s
        # A long iteration is one reading, however slow its neighbours are.
        brief = worked_s / resolution <= (MAX_READINGS / before if exact else MAX_SAMPLED_READINGS)
        if deep[first:last].any() and stood_s >= MIN_STOP_S and brief:
            # The slots at its two ends hold a part of it.
            first -= bool(exact and first > 0 and rate[first - 1] < PARTLY_STOPPED_SHARE * level[first - 1])
            last += bool(exact and last < grid.size and rate[last] < PARTLY_STOPPED_SHARE * level[last])
            stops.append((float(grid.edges[first]), float(grid.edges[last])))
    return stops


def like_clockwork(slowdowns: list[Span], progress: Progress) -> list[Span]:
    """A few faults often keep a rough rhythm by chance. A job's own chores keep it to the iteration."""
    starts = [start for start, _ in slowdowns]
    period_s = float(np.median(np.diff(starts))) if len(starts) > 1 else math.inf
    slack = min(REGULAR_TOLERANCE, EXACT_TOLERANCE + progress.resolution_s / max(period_s, 1))
    return regular(slowdowns, progress, slack)


def regular(stops: list[Span], progress: Progress, tolerance: float = REGULAR_TOLERANCE) -> list[Span]:
    """Stops that recur every so many iterations, or every so many seconds. There may be several rhythms."""
    if len(stops) < 3:
        return []
    grid, bounds = progress.grid, np.array(stops)
    middles, sizes = bounds.mean(axis=1), np.diff(bounds)[:, 0]
    rate = np.nan_to_num(progress.rate, nan=float(quantile(progress.rate, 0.5)))
    work = np.concatenate([[0], np.cumsum(rate * grid.widths)])
    clocks = ((middles, grid.end - progress.began), (np.interp(middles, grid.edges, work), work[-1]))
    found = np.zeros(len(stops), bool)
    long = [(sizes >= sizes.max() / part, tolerance) for part in (math.inf, *SIZE_CLASSES)]
    typical = np.unique(np.quantile(sizes, np.linspace(0, 1, TRIED_PERIODS), method="nearest"))
    # Few stops are left in each class, so their rhythm must be closer.
    alike = [(np.abs(sizes - size) <= ALIKE_SHARE * size, tolerance / 2) for size in typical]
    for among, slack in (*long, *alike, long[0]):
        rows = np.flatnonzero(~found & among)
        found[rows] = max((_rhythm(at[rows], length, slack) for at, length in clocks), key=np.sum)
    return [stop for stop, is_regular in zip(stops, found, strict=True) if is_regular]


def _rhythm(at: Floats, length: float, tolerance: float) -> Mask:
    """The most that keep to one period, if random arrivals would not."""
    from scipy.special import bdtrc

    best = np.zeros(len(at), bool)
    if len(at) < 3:
        return best
    gaps = np.diff(at)
    periods = np.unique(np.quantile(gaps, np.linspace(0.1, 1, TRIED_PERIODS), method="nearest"))
    for period in periods[periods > 0]:
        following = np.searchsorted(at, at + period * (1 - tolerance)).clip(max=len(at) - 1)
        linked = np.abs(at[following] - at - period) <= tolerance * period
        chain = linked.copy()
        chain[following[linked]] = True
        # Stalls may crowd into a part of the time, so their density comes from their usual gap.
        density = max(len(at) / length, math.log(2) / max(float(np.median(gaps)), 1e-9))
        by_chance = -math.expm1(-2 * tolerance * period * density)
        unlikely = len(at) <= FEW_STOPS or bdtrc(linked.sum() - 1, len(at), by_chance) <= MAX_CHANCE
        turns = length / period
        if unlikely and max(2, MIN_TURNS_SHARE * (turns - 2)) <= linked.sum() <= MAX_TURNS_SHARE * turns:
            best = max(best, chain, key=np.sum)
    return best
