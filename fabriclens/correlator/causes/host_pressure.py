"""A host is short of CPU, or waits on storage; or all of the step's hosts do."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fabriclens.arrays import Floats, Ints, Mask
from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds, when_high
from fabriclens.correlator.jobs.placement import CLOCK_SKEW_S
from fabriclens.correlator.thresholds import OVER_ONE_SAMPLE, OVER_TWO_SAMPLES
from fabriclens.correlator.timegrid import average, longest_s, merge_spans, quantile, ratio
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Location
from fabriclens.model.causes import Cause

# Shares of time stalled. A busy, healthy host reads up to about 0.2 all day.
MIN_RISE_SHARE, NOTABLE_SHARE, STEADY_SHARE = 0.08, 0.2, 0.3
LASTING_S, LASTING_SAMPLES = 45, 3.5  # Every host waits on storage in a checkpoint, so a stall must last.
MIN_SLOWED_SHARE = 0.4  # Or else this much of it must lie in slowdowns that are too long for a checkpoint.
STARTING_S = 20  # Any program waits for files and CPUs while it starts.
MAX_COST_FACTOR = 1.35  # A job cannot lose much more time than it spends waiting.
# Of more busy hosts, those become suspects that fit the pace best, and those with most pressure all along.
BEST_FITTING, MOST_PRESSED = 32, 8
MAX_BURSTS = 8  # A host with more is judged on all of them together.
BURST_S = 600  # Harmless bursts last minutes, and may cover a short step from end to end.
COMMON_QUANTILE, FEW_HOSTS = 0.3, 3  # Pressure is common if most hosts have it; of a few, if all do.
MAX_PEERS_SHARE = 0.5  # Of its pressure. With more on the other hosts, it is not this host's own.
# A host that is mildly busy at other times too may hurt only at its peaks, if they are a part of its time.
PEAK_QUANTILE, NEAR_PEAK_SHARE, MAX_PEAKS_SHARE = 0.85, 0.65, 0.7
# A burst with this much of its time at the usual pace was harmless. One this much longer is of another kind.
HARMLESS_QUIET_SHARE, OUTLASTING_FACTOR = 0.5, 1.5
STEADY_QUANTILE = 0.1  # Bursts in a row may fill most of a step, but leave gaps.

_WORDS = {
    Cause.CPU_CONTENTION: (
        "cpu_pressure",
        "waited for a CPU",
        "Look for other processes on {} and at the job's CPU limit; "
        "give the data loader more cores (--cpus-per-task).",
    ),
    Cause.IO_STALL: (
        "io_pressure",
        "waited on storage",
        "Check the file system and its mount on {}; stage the data on local disk, or prefetch more.",
    ),
}


@finds(Cause.CPU_CONTENTION, Cause.IO_STALL, order=100)
def find(window: StepWindow) -> list[Suspect]:
    suspects: list[Suspect] = []
    for cause, (measure, _, _) in _WORDS.items():
        pressure = window.hosts[measure]
        if cause is Cause.IO_STALL:
            # The samples on either side of a checkpoint hold some of its writing.
            reach_s = window.hosts.spacing_s + CLOCK_SKEW_S / 2
            writing = window.grid.widen(window.grid.mask(window.checkpoints), reach_s)
            pressure = np.where(writing, np.nan, pressure)
        suspects += _single_hosts(window, cause, pressure)
        if len(pressure) > 1:
            suspects += _all_hosts(window, cause, pressure)
    return _among_like_bursts(window, suspects)


def _among_like_bursts(window: StepWindow, suspects: list[Suspect]) -> list[Suspect]:
    """Bursts that the job ran through at its usual pace are the control. A like one has only its timing."""
    grid = window.grid
    bursts = {span for it in suspects if it.notable and it.location for span in grid.spans(it.active)}
    harmless = [span for span in bursts if window.quiet[grid.mask([span])].mean() >= HARMLESS_QUIET_SHARE]
    usual_s = OUTLASTING_FACTOR * longest_s(harmless)
    return [
        replace(it, vouched_deficit=0) if it.location and longest_s(grid.spans(it.active)) < usual_s else it
        for it in suspects
    ]


def _common(pressure: Floats) -> Floats:
    """What most hosts have. One host's sample, where the others' were lost, does not say."""
    enough = np.isfinite(pressure).sum(axis=0) >= 2
    return np.where(enough, quantile(pressure, 0 if len(pressure) <= FEW_HOSTS else COMMON_QUANTILE), np.nan)


def _single_hosts(window: StepWindow, cause: Cause, pressure: Floats) -> Iterator[Suspect]:
    grid, judged = window.grid, window.judged
    alone = len(pressure) == 1
    # Against the other hosts, so that what all of them have is not attributed to one.
    peers = np.zeros(grid.size) if alone else np.nan_to_num(_common(pressure))
    # Hosts are polled at different moments, so a spike common to all shows on one of them first.
    reach = max(1, round(window.hosts.spacing_s / float(np.median(grid.widths))))
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(peers, reach), 2 * reach + 1)
    excess = pressure - nearby.max(axis=1)
    # While the others are pressed too, a host's own trouble may go on unseen.
    if len(pressure) <= FEW_HOSTS:
        excess[(np.minimum(pressure, pressure - excess) >= NOTABLE_SHARE) & (excess < NOTABLE_SHARE)] = np.nan
    busy = np.flatnonzero((excess[:, judged] >= MIN_RISE_SHARE).any(axis=1))
    among = max(1, len(busy) / BEST_FITTING)
    for row in _likeliest(window, busy, np.nan_to_num(excess[busy][:, judged])):
        for active, level, subject in _active(window, excess[row], lasting=alone and cause is Cause.IO_STALL):
            during = active & judged
            own, usual = window.contrast(pressure[row], during)
            if window.mean(peers, during) <= MAX_PEERS_SHARE * own or level >= STEADY_SHARE:
                yield Suspect(
                    cause,
                    Location(device=window.placement.hosts[row]),
                    active,
                    partial(_explain, window, cause, [int(row)], None if alone else peers),
                    unseen=np.isnan(excess[row]),
                    strength=level * active.all(),
                    most_deficit=MAX_COST_FACTOR * float(own - np.nan_to_num(usual)),
                    severe=_is_severe(window, active, level),
                    notable=level >= NOTABLE_SHARE and _lasts(window, active),
                    blur_s=window.hosts.spacing_s,
                    subject=subject,
                    among=among,
                )


def _likeliest(window: StepWindow, rows: Ints, excess: Floats) -> list[int]:
    """By their correlation with the pace: a higher peak is no likelier a cause."""
    if len(rows) <= BEST_FITTING:
        return list(rows)
    centred = excess - excess.mean(axis=1, keepdims=True)
    fit = ratio(centred @ np.nan_to_num(window.deficit[window.judged]), np.linalg.norm(centred, axis=1))
    picks = (np.argsort(-fit)[:BEST_FITTING], np.argsort(-excess.mean(axis=1))[:MOST_PRESSED])
    return list(rows[np.union1d(*picks)])


def _all_hosts(window: StepWindow, cause: Cause, pressure: Floats) -> Iterator[Suspect]:
    common = _common(pressure)
    for active, level, subject in _active(window, common, lasting=cause is Cause.IO_STALL):
        yield Suspect(
            cause,
            None,
            active,
            partial(_explain, window, cause, list(range(len(pressure))), None),
            unseen=np.isnan(common),
            strength=level * active.all(),
            most_deficit=MAX_COST_FACTOR * level,
            severe=_is_severe(window, active, level),
            # Ranks that spin while they wait for the network also compete for CPUs.
            indirect=cause is Cause.CPU_CONTENTION,
            blur_s=window.hosts.spacing_s,
            subject=subject,
        )


def _active(window: StepWindow, pressure: Floats, *, lasting: bool) -> Iterator[tuple[Mask, float, str]]:
    """When it stood above its own usual level; and all the time, if that level is itself high."""
    grid, judged = window.grid, window.judged
    medians = (quantile(pressure[mask], 0.5) for mask in (window.quiet, judged))
    calm = float(np.nan_to_num(np.fmin(*medians)))
    if calm >= STEADY_SHARE and quantile(pressure[judged], STEADY_QUANTILE) >= NOTABLE_SHARE:
        yield grid.always, calm, "steady"
    rise = pressure - calm
    active = when_high(rise, MIN_RISE_SHARE, grid, judged)
    peaks = active & when_high(
        rise, NEAR_PEAK_SHARE * float(quantile(rise[active], PEAK_QUANTILE)), grid, judged
    )
    if not lasting and 0 < grid.seconds(peaks & judged) < MAX_PEAKS_SHARE * grid.seconds(active & judged):
        yield peaks, window.mean(pressure, peaks & judged), "peaks"
    if lasting:
        # Several slow readings in a row are no checkpoint, however short the stretch.
        pace, spacing_s = window.pace, window.hosts.spacing_s
        long = (
            [(a, b) for a, b in pace.slowdowns if b - a >= OVER_TWO_SAMPLES * pace.resolution_s]
            if pace
            else []
        )
        slowed, spans = grid.mask(long) & judged, merge_spans(grid.spans(active), gap=spacing_s)
        active = np.zeros_like(active)
        for mask in (grid.mask([span]) for span in spans):
            needed_s = max(MIN_SLOWED_SHARE * grid.seconds(mask), OVER_ONE_SAMPLE * spacing_s)
            if _lasts(window, mask & judged) or grid.seconds(mask & slowed) > needed_s:
                active |= mask
    if (active & judged).any():
        yield active, window.mean(pressure, active & judged), "all bursts"
    # One burst may hurt and the next be harmless.
    bursts = merge_spans(grid.spans(active), gap=window.hosts.spacing_s)
    for burst in bursts if 1 < len(bursts) <= MAX_BURSTS else ():
        if (during := grid.mask([burst]) & judged).any():
            yield grid.mask([burst]), window.mean(pressure, during), str(burst)


def _is_severe(window: StepWindow, active: Mask, level: float) -> bool:
    """With no healthy time, it must have held for most of the job, or for longer than a burst."""
    needed_s = min(BURST_S, (window.snapshot.end - min(window.snapshot.start, window.placement.start)) / 2)
    return level >= STEADY_SHARE and _lasts(window, active) and window.grid.seconds(active) >= needed_s


def _lasts(window: StepWindow, active: Mask) -> bool:
    longest = longest_s(window.grid.spans(active))
    needed = max(LASTING_S, LASTING_SAMPLES * window.hosts.spacing_s)
    throughout = bool(active.all()) and longest >= STARTING_S
    return (window.grid.seconds(active) >= needed and longest >= needed / 2) or throughout


def _explain(
    window: StepWindow, cause: Cause, rows: list[int], peers: Floats | None, during: Mask
) -> Explanation:
    measure, verb, action = _WORDS[cause]
    hosts = [window.placement.hosts[row] for row in rows]
    who = hosts[0] if len(rows) == 1 else f"all {len(rows)} hosts"
    now, usual = map(float, window.contrast(average(window.hosts[measure][rows]), during))
    normal = [f"usually {units.percent(usual)}"] if np.isfinite(usual) else []
    if peers is not None:
        normal.append(f"the other hosts: {units.percent(window.mean(peers, during))}")
    compared = f" ({'; '.join(normal)})" if normal else ""
    line = f"tasks on {who} {verb} {units.percent(now)} of the time{compared}"
    return Explanation(
        [line], action.format(who), window.placement.ranks_on(hosts[0]) if len(rows) == 1 else []
    )
