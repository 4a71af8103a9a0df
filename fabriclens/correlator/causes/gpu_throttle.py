"""A GPU is clocked below its peers. A cap that holds for all of them is not a fault."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.evidence import VALUE, against_usual
from fabriclens.correlator.causes.common.suspects import (
    Explanation,
    Suspect,
    finds,
    is_glimpse,
    peer_level,
    when_high,
)
from fabriclens.correlator.thresholds import MIN_SEVERE_S, OVER_TWO_SAMPLES
from fabriclens.correlator.timegrid import average, first_known, quantile, ratio, runs
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Location
from fabriclens.model.causes import Cause
from fabriclens.model.records import BUSY_GPU_SHARE
from fabriclens.model.times import clock

MIN_SHORTFALL_SHARE = 0.08  # Of its peers' clock. GPUs under load differ by a step or two, or 1 to 3%.
# With no healthy time. Without a reason from the driver it could be another model of GPU.
STEADY_SHORTFALL_SHARE, STEADY_WITHOUT_REASON_SHARE = 0.12, 0.25
IDLE_CLOCK_SHARE = 0.3  # Where its use is not known, a GPU this far down is taken to be idle.
# An idle GPU lowers its clock by design, and so does a sample that blends idle with busy.
BUSIEST_QUANTILE, RESTING_SHARE = 0.9, 0.75
OWN_BEST_QUANTILE = 0.9  # A lone GPU has only its own better times to compare with.
LOW_QUANTILE, HEALTHY_QUANTILE = 0.05, 0.6  # Of one GPU's readings, and of the GPUs' lows.
BELOW_USUAL_SHARE = 0.15  # Under one power cap, a poor chip runs this much slower than a good one.
HOT_C = 87  # Data-centre GPUs begin to lower their clocks between 83 and 89 °C.
REASON_SHARE = 0.3  # Of the samples. The driver's flag comes and goes while a GPU is throttled.
JITTER_SHARE = 0.9  # A sample may span a little less than the usual spacing.
MAX_COST_FACTOR = 1.5  # A job cannot lose much more of its time than the GPU loses of its clock.
# In one look with no reason given: at its power cap, a GPU that computes is a third below one that waits.
ONE_LOOK_SHORTFALL, FULLY_BUSY_SHARE = 0.4, 0.8
MAX_FULL_CLOCK_SHARE = 0.2  # Of a glimpse. With more, it is seen to come and go, and the pace can judge it.
# Every data-centre GPU since Pascal reaches the first when free; hardware slowdown at least halves that.
MIN_FREE_CLOCK_MHZ, HELD_CLOCK_MHZ = 1300, 1000


@finds(Cause.GPU_THROTTLE, order=70)
def find(window: StepWindow) -> Iterator[Suspect]:
    gpus, grid = window.gpus, window.grid
    if not window.placement.gpus:
        return
    sampled = np.isfinite(gpus["sm_clock_mhz"])
    brief = np.array([is_glimpse(seen, grid, gpus.spacing_s) for seen in sampled], bool)
    busiest = quantile(gpus["utilization"].T, BUSIEST_QUANTILE)[:, None]
    resting = gpus["utilization"] < np.maximum(BUSY_GPU_SHARE, RESTING_SHARE * busiest)
    flagged = np.fmax(gpus["too_hot"], gpus["braked"])
    clocks = np.where(resting | ~(window.judged | brief[:, None]), np.nan, gpus["sm_clock_mhz"])
    peers = (
        np.full(grid.size, quantile(clocks[0], OWN_BEST_QUANTILE)) if len(clocks) == 1 else peer_level(clocks)
    )
    # A power supply or a fan holds back all of a host's GPUs at once, and leaves no peer to compare with.
    all_held = (flagged > 0.5) & (peers < HELD_CLOCK_MHZ) & (clocks > (1 - MIN_SHORTFALL_SHARE) * peers)
    shortfall = 1 - ratio(clocks, np.where(all_held, MIN_FREE_CLOCK_MHZ, peers))
    shortfall[(shortfall > 1 - IDLE_CLOCK_SHARE) & np.isnan(gpus["utilization"]) & ~(flagged > 0)] = np.nan
    if np.isfinite(low := _usual_low(window, clocks)):
        shortfall[~_stays_below(window, clocks, (1 - BELOW_USUAL_SHARE) * low) & ~(flagged > 0)] *= 0
        shortfall = first_known(_while_flagged(clocks, (flagged > 0) & ~all_held), shortfall)
    held_hosts = set()
    for row in np.flatnonzero((shortfall >= MIN_SHORTFALL_SHARE).any(axis=1)):
        host, gpu = window.examined_gpus[row]
        if all_held[row].sum() > 0.5 * (shortfall[row] >= MIN_SHORTFALL_SHARE).sum():
            if host in held_hosts:
                continue
            held_hosts.add(host)
        place, explain = Location(device=host, gpu=gpu), partial(_explain, window, int(row), clocks, peers)
        if brief[row] and (found := _glimpsed(window, place, shortfall[row], flagged[row], row, explain)):
            yield found
            continue
        active = when_high(shortfall[row], MIN_SHORTFALL_SHARE, grid, window.judged)
        active |= grid.widen(active, gpus.spacing_s) & ~window.judged
        during = active & window.judged
        level, reasoned = (
            window.mean(shortfall[row], during),
            window.mean(flagged[row], during) > REASON_SHARE,
        )
        if grid.seconds(during) < (1 if reasoned else OVER_TWO_SAMPLES) * gpus.spacing_s * JITTER_SHARE:
            continue
        yield Suspect(
            Cause.GPU_THROTTLE,
            place,
            active,
            explain,
            strength=level,
            most_deficit=MAX_COST_FACTOR * level,
            severe=level >= (STEADY_SHORTFALL_SHARE if reasoned else STEADY_WITHOUT_REASON_SHARE)
            and grid.seconds(during) >= MIN_SEVERE_S,
            steady_share=_steady_share(window, host, gpu, level, during),
            blur_s=gpus.spacing_s,
        )


def _usual_low(window: StepWindow, clocks: Floats) -> float:
    """The lowest clock that a healthy GPU often shows; NaN if such a GPU's clock is steady.

    NVML gives the clock of one instant. At its power cap, a GPU that computes is far below one that waits.
    """
    # Among several, a healthy one shows it over the whole time, of which little may be quiet.
    usual = clocks[:, window.judged if len(clocks) > 1 else window.quiet]
    lows = quantile(usual.T, LOW_QUANTILE)
    low, top = quantile(lows, HEALTHY_QUANTILE), quantile(quantile(usual.T, 1), 0.5)
    return (
        float(max(low, (1 - ONE_LOOK_SHORTFALL) * top))
        if low < (1 - MIN_SHORTFALL_SHARE / 2) * top
        else np.nan
    )


def _stays_below(window: StepWindow, clocks: Floats, limit: float) -> Mask:
    """For several samples in a row, or for all that there are. A clock that swings also dips now and then."""
    below, seen = clocks < limit, np.isfinite(clocks)
    for row in np.flatnonzero(below.any(axis=1) & (seen & ~below).any(axis=1)):
        for first, last in runs(below[row] | ~seen[row]):
            seconds = below[row, first:last] @ window.grid.widths[first:last]
            below[row, first:last] &= seconds >= OVER_TWO_SAMPLES * window.gpus.spacing_s
    return below


def _while_flagged(clocks: Floats, flagged: Mask) -> Floats:
    """The driver's flag says nothing of how much. Among swinging clocks, the mean over its time does."""
    shortfall = np.full(clocks.shape, np.nan)
    for row in np.flatnonzero(flagged.any(axis=1)) if len(clocks) > 1 else ():
        for first, last in runs(flagged[row] | np.isnan(clocks[row])):
            means = average(clocks[:, first:last].T)
            share = 1 - ratio(means[row], quantile(np.delete(means, row), HEALTHY_QUANTILE))
            shortfall[row, first:last] = share * (share >= BELOW_USUAL_SHARE)
    return np.where(flagged, shortfall, np.nan)


def _glimpsed(
    window: StepWindow,
    place: Location,
    shortfall: Floats,
    flagged: Floats,
    row: np.intp,
    explain: Callable[[Mask], Explanation],
) -> Suspect | None:
    """Far behind whenever it was seen: taken to be so in the slowdowns of those times, or else all along."""
    grid, seen = window.grid, np.isfinite(shortfall)
    level = window.mean(shortfall, seen)
    if grid.mean(flagged, seen) > REASON_SHARE:
        least = STEADY_SHORTFALL_SHARE
    elif grid.mean(window.gpus["utilization"][row], seen) < FULLY_BUSY_SHARE:
        return None
    else:
        least = (
            STEADY_WITHOUT_REASON_SHARE
            if grid.seconds(seen) >= OVER_TWO_SAMPLES * window.gpus.spacing_s
            else ONE_LOOK_SHORTFALL
        )
    if level < least or (shortfall[seen] < MIN_SHORTFALL_SHARE).mean() > MAX_FULL_CLOCK_SHARE:
        return None
    slowdowns = window.pace.slowdowns if window.pace else []
    slow = grid.mask(span for span in slowdowns if (grid.mask([span]) & seen).any())
    only_then = slow.any() and not (seen & window.judged & ~grid.widen(slow, window.gpus.spacing_s)).any()
    times = grid.spans(seen)
    first, last = clock(times[0][0] + window.gpus.spacing_s), clock(times[-1][1])
    when = f"from {first} to {last}" if grid.seconds(seen) > 2 * window.gpus.spacing_s else "once"

    def explain_seen(during: Mask) -> Explanation:
        explanation = explain(seen)
        explanation.evidence.append(f"it was seen {when}, and is taken to have been so for longer")
        if not during[window.judged].all():
            explanation.doubts.append(f"No sample shows that {place} was faster outside the slowdown.")
        return explanation

    return Suspect(
        Cause.GPU_THROTTLE,
        place,
        slow if only_then else grid.always,
        explain_seen,
        strength=level,
        most_deficit=MAX_COST_FACTOR * level,
        severe=True,
        blur_s=grid.slot_s,
        glimpsed=True,
    )


def _steady_share(window: StepWindow, host: str, gpu: str, shortfall: float, during: Mask) -> float | None:
    lateness, iteration_s = window.lateness, window.iteration_s
    timed = [rank for rank in window.placement.ranks_on(host, gpu) if lateness and rank in lateness.ranks]
    if lateness and timed and iteration_s:
        late = lateness.seconds["late"][lateness.ranks.index(timed[0])]
        return float(np.nan_to_num(window.mean(late, during))) / iteration_s or None
    # What is not spent communicating is spent computing, and that scales with the clock.
    communicating = quantile(window.grid.mean(window.counters.load(window.examined_nics), during), 1)
    return float(shortfall * (1 - communicating)) if np.isfinite(communicating) else None


def _explain(window: StepWindow, row: int, clocks: Floats, peers: Floats, during: Mask) -> Explanation:
    host, gpu = window.examined_gpus[row]
    own, others = (window.mean(series, during) for series in (clocks[row], peers))
    compared = f" (its peers: {units.number(others)} MHz)"
    if own > (1 - MIN_SHORTFALL_SHARE / 2) * others:
        compared = ", and its peers were held back too" if len(clocks) > 1 else ""
    hot, braked = (
        window.mean(window.gpus[reason][row], during) > REASON_SHARE for reason in ("too_hot", "braked")
    )
    temperature = window.gpus["temperature_c"][row]
    evidence = [f"its clock was {units.number(own)} MHz{compared}"]
    evidence += against_usual(window, during, f"it ran at {VALUE} °C", temperature, units.number)
    if hot or (not braked and window.mean(temperature, during) >= HOT_C):
        evidence.append(f"{'the driver reports' if hot else 'that is hot enough for'} thermal slowdown")
        action = (
            f"Check the cooling of {host} (fans, airflow, heat sink of GPU {gpu}), and drain it until then."
        )
    elif braked:
        evidence.append("the driver reports hardware slowdown or the power brake")
        action = f"Check the power supplies and cables of {host}, and drain it until then."
    else:
        action = (
            f"Compare the power limit and application clocks of GPU {gpu} on {host} with "
            "its peers' (nvidia-smi -q, or amd-smi static --limit)."
        )
    evidence += window.snapshot.gpu_names.as_listed(host, gpu)
    return Explanation(evidence, action, window.placement.ranks_on(host, gpu))
