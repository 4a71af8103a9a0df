"""Reports that took much longer than their neighbours, and whether the job meant them to."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.timegrid import runs

# A slower stretch of more reports than this is a level of its own.
NEIGHBOURS = 5
MAX_CENTRES = 20_000
PHASE_TIMES = 3
# An outlier is this far beyond the scatter, and longer by this share of one step.
OUTLIER_SIGMAS, MIN_EXCESS = 5, 0.1
# A checkpoint by the clock comes after nearly the same count of steps.
PERIOD_TOLERANCE = 0.02
MIN_TURNS_KEPT, MAX_CHANCE, MAX_PERIODS = 0.6, 0.2, 4
GROWN_TIMES, GROWN_S, MAX_SPLITS = 4, 30, 2000
# Two pauses are a rhythm if they come at once and twice a round or a long count, as at the ends of epochs.
ROUND_NUMBER, LONG_PERIOD_REPORTS = 50, 20


def local_level(seconds: Floats, ordinary: Mask) -> Floats:
    """A moving median of the ordinary reports."""
    rows = np.flatnonzero(ordinary) if ordinary.any() else np.arange(len(seconds))
    half = min(NEIGHBOURS, len(rows) - 1)
    windows = sliding_window_view(np.pad(seconds[rows], half, mode="reflect"), 2 * half + 1)
    every = max(1, len(rows) // MAX_CENTRES)
    level: Floats = np.interp(np.arange(len(seconds)), rows[::every], np.median(windows[::every], axis=1))
    return level


def recurring_phases(seconds: Floats, count: Floats, number: Floats, stride: float) -> tuple[float, Mask]:
    """The usual pace, and far slower stretches that recur: an evaluation may print like training."""
    usual = float(np.quantile(seconds, 0.5, weights=count, method="inverted_cdf"))
    far_slower, excess_s = seconds > PHASE_TIMES * usual, (seconds - usual) * count
    regular = recurring(far_slower, number, excess_s, stride)
    long = [slice(first, last) for first, last in runs(far_slower) if last - first > NEIGHBOURS]
    kept = [excess_s[stretch].sum() for stretch in long if regular[stretch.start]]
    phases = np.zeros(len(seconds), bool)
    # A few fall out of the rhythm where their first reports are missing.
    if len(kept) > max(1, MIN_TURNS_KEPT * len(long)):
        for stretch in long:
            phases[stretch] = excess_s[stretch].sum() < GROWN_TIMES * np.median(kept)
    return usual, phases


def scatter(seconds: Floats) -> float:
    """The relative standard deviation from one report to the next, which outliers and shifts do not move."""
    if len(seconds) < 3:
        return 0
    return float(np.median(np.abs(np.diff(np.log(seconds))))) / 0.954


def outliers(seconds: Floats, level: Floats, excess_s: Floats, noise: float, tick_s: float) -> Mask:
    beyond_noise = np.log(seconds / level) > OUTLIER_SIGMAS * noise
    found: Mask = beyond_noise & (excess_s > np.maximum(MIN_EXCESS * level, 1.5 * tick_s))
    return found


def grown(pauses_s: Floats) -> Floats:
    """What pauses of one kind took beyond their earlier length, if they grew far longer for good."""
    extra, sizes = np.zeros(len(pauses_s)), pauses_s[pauses_s > 0]
    for split in range(2, min(len(sizes) - 1, MAX_SPLITS)):
        earlier = float(sizes[:split].max())
        longer = sizes[split:] > max(GROWN_TIMES * earlier, earlier + GROWN_S)
        if longer[0] and longer.mean() > 0.8:
            extra[np.flatnonzero(pauses_s > 0)[split:]] = (sizes[split:] - earlier).clip(min=0)
            break
    return extra


def recurring(slow: Mask, number: Floats, excess_s: Floats, stride: float) -> Mask:
    """Those that come back at a fixed count of steps."""
    bursts = list(runs(slow))
    # A step before a pause may be a little slow by chance.
    leads = (np.argmax(excess_s[first:last] >= excess_s[first:last].max() / 10) for first, last in bursts)
    at = np.array([number[first + lead] for (first, _), lead in zip(bursts, leads, strict=True)])
    sizes = np.array([excess_s[first:last].sum() for first, last in bursts])
    regular = np.zeros(len(bursts), bool)
    # The large ones alone first: evaluations among many small spikes.
    for least in sorted({0.0, *(sizes.max(initial=0) / part for part in (3, 10, 100))}, reverse=True):
        for _ in range(MAX_PERIODS):
            left = np.flatnonzero(~regular & (sizes >= least))
            left = left[np.argsort(at[left], kind="stable")]
            if not (chain := _chain(at[left], float(np.ptp(number)) + stride, stride)).any():
                break
            regular[left[chain]] = True
    found = np.zeros(len(slow), bool)
    for (first, last), is_regular in zip(bursts, regular, strict=True):
        found[first:last] = is_regular
    return found


def _chain(at: Floats, length: float, stride: float) -> Mask:
    best = np.zeros(len(at), bool)
    if len(at) < 2:
        return best
    gaps = np.concatenate([at[lag:] - at[:-lag] for lag in range(1, min(4, len(at)))])
    values, counts = np.unique(gaps[gaps > stride], return_counts=True)
    for period in {*values[np.argsort(-counts, kind="stable")[:8]], max(stride, np.median(np.diff(at)))}:
        # Where the period is no multiple of the reports' stride, a pause shows one report early or late.
        for slack in (0, max(stride, PERIOD_TOLERANCE * period)):
            following = np.searchsorted(at, at + period - slack).clip(max=len(at) - 1)
            linked = (np.abs(at[following] - at - period) <= slack) & (at[following] > at)
            chance = len(at) * (2 * slack + stride) / length
            is_telling = period % ROUND_NUMBER == 0 or period >= LONG_PERIOD_REPORTS * stride
            is_round = is_telling and not slack and (at[linked] % period <= stride).all()
            # Two pairs with the same gap are no rhythm.
            followed = np.zeros(len(at), bool)
            followed[following[linked]] = True
            linked &= is_round | followed | linked[following]
            needed = max(1 if is_round else 3 if slack else 2, MIN_TURNS_KEPT * (length / period - 2))
            likely = chance < MAX_CHANCE or (not slack and linked.mean() > 0.8)
            chain = linked.copy()
            chain[following[linked]] = True
            if likely and linked.sum() >= needed and chain.sum() > best.sum():
                best = chain
    return best
