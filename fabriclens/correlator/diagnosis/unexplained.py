"""The slow time that no suspect accounts for."""

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.causes.common.suspects import Explanation
from fabriclens.correlator.diagnosis.attribution import AttributedSuspect
from fabriclens.correlator.diagnosis.findings import StepFinding, step_finding
from fabriclens.correlator.jobs.placement import CLOCK_SKEW_S
from fabriclens.correlator.pace.slowdowns import Pace, regular
from fabriclens.correlator.thresholds import STANDSTILL_SPEED_SHARE
from fabriclens.correlator.timegrid import Span
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.causes import NETWORK_CAUSES, Cause

# With nothing to back it, a slowdown must be plainer than one that a cause vouches for.
MIN_LOST_SHARE, MIN_SLOW_S, MIN_READINGS, STANDARD_ERRORS = 0.08, 45, 3, 5
SEVERE_LOST_SHARE, SEVERE_S, SEVERE_READINGS = 0.22, 12, 8  # A deep one may be briefer...
LASTING_LOST_SHARE, LASTING_S = 0.05, 1800  # ...and a long one milder.
MIN_LEFT_SHARE = 0.2  # Of a slowdown. A smaller rest is the fringe of the cause that explains the most of it.
MIN_STOP_S = 120  # A shorter stop may be a checkpoint or an evaluation that left no other trace.
MAX_ROUTINE_SHARE = 0.15  # Of the window. Slowdowns that fill more are no routine, however regular.
MAX_WARM_UP_S = 90  # A job that is slow from its start for no longer was still warming up.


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
    left = np.zeros(grid.size, bool)
    for span in _candidates(window, pace):
        whole = grid.mask([span]) & window.judged
        rest = whole & ~claimed
        seconds, deficit = grid.seconds(rest), window.mean(window.deficit, rest)
        least = LASTING_LOST_SHARE if seconds >= LASTING_S else MIN_LOST_SHARE
        enough = seconds >= max(MIN_READINGS * pace.resolution_s, MIN_LEFT_SHARE * grid.seconds(whole))
        if enough and deficit >= max(least, STANDARD_ERRORS * pace.noise(seconds)):
            left |= grid.mask([span]) & ~claimed
    slow_s = grid.seconds(left & window.judged)
    severe = window.mean(window.deficit, left) >= SEVERE_LOST_SHARE
    if slow_s < MIN_SLOW_S and not (severe and slow_s >= max(SEVERE_S, SEVERE_READINGS * pace.resolution_s)):
        return None
    lost = np.nan_to_num(window.deficit) * window.judged_s * left
    explanation = Explanation(
        [
            describe_slowdown(window, left),
            *_numbers(pace, window.iteration_s, grid.spans(left)),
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
    return step_finding(window, Cause.UNEXPLAINED, None, explanation, grid.spans(left), lost)


def _numbers(pace: Pace, usual_s: float | None, spans: list[Span]) -> list[str]:
    """A user's log goes by these, and may hold no times."""
    if not (step_times := pace.progress.step_times):
        return []
    middles = step_times.end - step_times.duration / 2
    # A span's edges are rounded to bins, and may take in a neighbour of the usual length.
    longer = (step_times.number >= 0) & (step_times.duration * (1 - LASTING_LOST_SHARE) > (usual_s or 0))
    slow = (step_times.number[(middles >= start) & (middles <= end) & longer] for start, end in spans)
    ranges = [f"{numbers[0]:.0f}-{numbers[-1]:.0f}" for numbers in slow if len(numbers)]
    return [f"the slow iterations were {units.listing(ranges)}"] if ranges else []


def _candidates(window: StepWindow, pace: Pace) -> list[Span]:
    routine = {*window.checkpoints, *pace.regular_stops}
    # A brief slowdown that recurs like clockwork is an evaluation or an asynchronous checkpoint.
    recurring = regular(pace.slowdowns, pace.progress)
    if sum(end - start for start, end in recurring) < MAX_ROUTINE_SHARE * (window.end - window.start):
        routine.update(recurring)
    if window.start <= window.placement.start + CLOCK_SKEW_S:
        began = pace.progress.began
        routine.update(
            s for s in pace.slowdowns if s[0] <= began + pace.resolution_s and s[1] <= began + MAX_WARM_UP_S
        )
    long_stops = [stop for stop in pace.stops if pace.lost_in(stop) >= MIN_STOP_S]
    return [span for span in pace.slowdowns + long_stops if span not in routine]


def describe_slowdown(window: StepWindow, during: Mask) -> str:
    pace, judged_s = window.pace, window.judged_s[during]
    speed = 1 - float(np.nansum(window.deficit[during] * judged_s) / judged_s.sum())
    if speed < STANDSTILL_SPEED_SHARE:
        return "the job all but stood still"
    if usual_s := window.iteration_s:
        return f"iterations took {units.step_time(usual_s / speed)} (usually {units.step_time(usual_s)})"
    what = "its NICs' traffic" if pace and pace.progress.signal == "throughput" else "its rate of collectives"
    return f"{what} fell to {units.percent(speed)} of the usual"
