"""The slow time that no suspect accounts for."""

import math

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.causes.common.suspects import Explanation
from fabriclens.correlator.diagnosis.attribution.choice import AttributedSuspect
from fabriclens.correlator.diagnosis.attribution.confidence import INTERVAL_SIGMAS
from fabriclens.correlator.diagnosis.findings import StepFinding, step_finding
from fabriclens.correlator.pace.change_points import SpeedSeries
from fabriclens.correlator.pace.declines import ENOUGH_LOST_S, Decline, find_declines, is_worth_telling
from fabriclens.correlator.pace.slowdowns import Pace
from fabriclens.correlator.pace.stops import like_clockwork
from fabriclens.correlator.thresholds import MOST_OF_BIN_SHARE, OVER_TWO_SAMPLES, STANDSTILL_SPEED_SHARE
from fabriclens.correlator.timegrid import Span, merge_spans, overlap, quantile
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.causes import NETWORK_CAUSES, Cause

MIN_LEFT_SHARE = 0.2  # Of a slowdown. A smaller rest is the fringe of the cause that explains the most of it.
MIN_STOP_S = 120  # A shorter stop may be a checkpoint or an evaluation that left no other trace.
STOPPED_SHARE, BRIEF_SHARE = 0.6, 0.08  # A decline this deep, in so little of the window, counts as a stop.
MAX_ROUTINE_SHARE = 0.15  # Of the window. Slowdowns that fill more are no routine, however regular.
STALL_READINGS = 30  # Over so many readings, stalls that come at random add up to a level.
# Stalls that were there from the start count if they are this many and take this share of the time.
MIN_STALLS, MIN_STALLED_SHARE = 12, 0.1
LULL_GAPS = 7  # Of their mean gap. Random arrivals leave a longer one once in a thousand.
# This many dips this long, this deep and this far out of the quiet time's scatter. A deeper one is a stop.
MIN_DIPS, MIN_DIP_S, DIP_SHARE, DIP_SIGMAS, MAX_DIP_SHARE = 3, 45, 0.14, 8, 0.5
ONE_SIGMA_QUANTILE = 0.68  # Unlike a variance, it does not grow with the dips' own edges.
SLOW_ITERATION_SHARE = 0.03
# Of a short job's time. With no cause to name, a smaller loss in all is not told. It takes more if the slow
# time is no longer than a checkpoint or an evaluation.
MIN_LOST_SHARE, BRIEF_LOST_SHARE = 0.015, 0.03


def find_unexplained(window: StepWindow, confirmed: list[AttributedSuspect]) -> StepFinding | None:
    pace, grid = window.pace, window.grid
    # What a lasting fault in the network costs varies with the other jobs' traffic.
    steady = {culprit.suspect.cause for culprit in confirmed if not culprit.compared}
    if not pace or steady & NETWORK_CAUSES:
        return None
    claimed = np.zeros(grid.size, bool)
    for culprit in confirmed:
        if culprit.compared:
            claimed |= grid.widen(culprit.during, max(window.interval_s, 2 * pace.resolution_s))
    routine = _routine(window, pace)
    judged_s = window.judged_s * (1 - grid.cover(pace.regular_stops))
    deficit = np.where(grid.cover(pace.regular_stops) > 0, np.nan, window.deficit)
    declines = [d for d in pace.declines if d.span not in routine and not _is_brief(window, pace, d)]
    stops = [stop for stop in pace.stops if stop not in routine]
    declines += [Decline(stop, 1) for stop in stops if pace.lost_in(stop) >= MIN_STOP_S]
    told = [*routine, *grid.spans(claimed), *(decline.span for decline in declines)]
    stalling = _stalling(pace, stops, told)
    declines = declines or _dips(pace, told)
    before, variance = np.full(grid.size, np.nan), 0.0
    for decline in (*declines, *stalling):
        whole = grid.cover([decline.span]) > (0 if decline.span in stops else MOST_OF_BIN_SHARE)
        rest = whole & ~claimed & np.isnan(before)
        seconds, drop = (
            grid.seconds(rest & window.judged),
            1 - (1 - window.mean(deficit, rest)) / decline.before,
        )
        is_fringe = seconds < MIN_LEFT_SHARE * grid.seconds(whole & window.judged)
        is_whole = not (whole & claimed).any()
        matters = is_whole or is_worth_telling(drop, seconds, pace.resolution_s, pace.series.seconds)
        if seconds and not is_fringe and matters:
            before[rest] = decline.before
            variance += (pace.noise.of_step(seconds, seconds) * seconds) ** 2
    left = np.isfinite(before)
    if not (left & window.judged).any():
        return None
    lost, usual = np.nan_to_num(1 - (1 - deficit) / before) * judged_s, window.mean(before, left)
    least = MIN_LOST_SHARE if grid.seconds(left & window.judged) > MIN_STOP_S else BRIEF_LOST_SHARE
    if lost.sum() < min(ENOUGH_LOST_S, least * (window.snapshot.end - window.snapshot.start)):
        return None
    stalls = [stop for stop in stops if any(overlap(stop, decline.span) for decline in stalling)]
    explanation = Explanation(
        [
            describe_slowdown(window, left, usual),
            *([f"it stalled {units.count(len(stalls), 'time')}, at no fixed interval"] if stalls else []),
            *_numbers(pace, (window.iteration_s or 0) / usual, grid.spans(left)),
            "no link, GPU or host that was measured changed with it",
        ],
        "Close the blind spots below, and check what the job itself changed then (data, batch size, "
        "evaluation).",
        doubts=["Nothing that was measured explains the slowdown."],
    )
    if window.screens_links:
        explanation.doubts.append(
            f"Of its {len(window.ports):,} links, {len(window.examined):,} were read sample by sample. "
            "A brief loss that no counter shows could hide in the others."
        )
    if window.iteration_s is None:
        explanation.doubts.append("The drop in traffic may be a change in the job's own work.")
    margin_s = INTERVAL_SIGMAS * math.sqrt(variance)
    return step_finding(window, Cause.UNEXPLAINED, None, explanation, grid.spans(left), lost, margin_s)


def _is_brief(window: StepWindow, pace: Pace, decline: Decline) -> bool:
    """A few very long iterations are a stop by another name."""
    lost_s, seconds = pace.lost_in(decline.span), decline.span[1] - decline.span[0]
    is_short = seconds < min(MIN_STOP_S, BRIEF_SHARE * (window.end - window.start))
    return is_short and lost_s > STOPPED_SHARE * seconds


def _numbers(pace: Pace, usual_s: float, spans: list[Span]) -> list[str]:
    """A user's log goes by these, and may hold no times."""
    if not (step_times := pace.progress.step_times):
        return []
    middles = step_times.end - step_times.duration / 2
    # A span's edges are rounded to bins, and may take in a neighbour of the usual length.
    longer = (step_times.number >= 0) & (step_times.duration * (1 - SLOW_ITERATION_SHARE) > usual_s)
    slow = (step_times.number[(middles >= start) & (middles <= end) & longer] for start, end in spans)
    ranges = [f"{numbers[0]:.0f}-{numbers[-1]:.0f}" for numbers in slow if len(numbers)]
    return [f"the slow iterations were {units.listing(ranges)}"] if ranges else []


def _routine(window: StepWindow, pace: Pace) -> set[Span]:
    routine = {*window.checkpoints, *pace.regular_stops}
    # A brief slowdown that recurs like clockwork is an evaluation or an asynchronous checkpoint.
    recurring = like_clockwork([decline.span for decline in pace.declines], pace.progress)
    if sum(end - start for start, end in recurring) < MAX_ROUTINE_SHARE * (window.end - window.start):
        routine.update(recurring)
    return routine


def _stalling(pace: Pace, stops: list[Span], told: list[Span]) -> list[Decline]:
    """Stalls that are each too short to tell, outside the time that is `told` already."""
    speed = np.where(pace.grid.cover(told) > 0, np.nan, pace.speed)
    if not np.isfinite(speed).any():
        return []
    stalls = [stop for stop in stops if not any(overlap(stop, span) for span in told)]
    if declines := find_declines(SpeedSeries.of(pace.grid, speed, STALL_READINGS * pace.resolution_s)):
        return [_with_its_stalls(decline, stalls) for decline in declines]
    stalled = sum(map(pace.lost_in, stalls)) / pace.grid.seconds(np.isfinite(speed))
    if pace.progress.is_exact and len(stalls) >= MIN_STALLS and stalled >= MIN_STALLED_SHARE:
        return [Decline((stalls[0][0], stalls[-1][1]), 1)]
    return []


def _with_its_stalls(decline: Decline, stalls: list[Span]) -> Decline:
    """Stalls come at random, so a lull among them is not their end."""
    if (count := sum(bool(overlap(stall, decline.span)) for stall in stalls)) < MIN_STALLS:
        return decline
    lull_s = LULL_GAPS * (decline.span[1] - decline.span[0]) / count
    spans = merge_spans([decline.span, *stalls], gap=lull_s)
    return Decline(next(span for span in spans if overlap(span, decline.span)), decline.before)


def _dips(pace: Pace, told: list[Span]) -> list[Decline]:
    """Slow bursts of a few readings each would pass for wander, but for how even the pace is between them."""
    spans = merge_spans([*pace.slowdowns, *pace.stops], gap=pace.resolution_s / 2)
    untold = [span for span in spans if not any(overlap(span, other) for other in told)]
    scatter = float(quantile(np.abs(pace.speed[pace.quiet] - 1), ONE_SIGMA_QUANTILE))
    least = max(DIP_SHARE, DIP_SIGMAS * scatter)
    dips = [
        (start, end)
        for start, end in untold
        if end - start >= max(MIN_DIP_S, OVER_TWO_SAMPLES * pace.resolution_s)
        and is_worth_telling(pace.lost_in((start, end)) / (end - start), end - start, 0, pace.series.seconds)
        and least <= pace.lost_in((start, end)) / (end - start) < MAX_DIP_SHARE
    ]
    is_routine = set(dips) <= {*like_clockwork(dips, pace.progress), *like_clockwork(spans, pace.progress)}
    return [Decline(dip, 1) for dip in dips] if len(dips) >= MIN_DIPS and not is_routine else []


def describe_slowdown(window: StepWindow, during: Mask, usual: float) -> str:
    """`usual` is the speed to compare with."""
    pace, judged_s = window.pace, window.judged_s[during]
    speed = (1 - float(np.nansum(window.deficit[during] * judged_s) / judged_s.sum())) / usual
    if speed < STANDSTILL_SPEED_SHARE:
        return "the job all but stood still"
    if pace and (usual_s := (window.iteration_s or 0) / usual):
        usual_s /= pace.era_in(window.grid.spans(during))
        return f"iterations took {units.step_time(usual_s / speed)} (usually {units.step_time(usual_s)})"
    what = "its NICs' traffic" if pace and pace.progress.signal == "throughput" else "its rate of collectives"
    return f"{what} fell to {units.percent(speed)} of the usual"
