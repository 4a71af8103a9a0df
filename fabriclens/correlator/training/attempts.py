"""A log as a series of attempts. One that follows a death, or goes back to a checkpoint, is a restart."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.correlator.training.deaths import has, has_role, is_fatal, is_users_doing
from fabriclens.model.messages import Milestone
from fabriclens.store.queries.job_logs import JobMessage, StepReports

# A job survives many an error. It did not if its next step came this much later, and this many reports.
GAP_AFTER_ERROR_S, GAP_REPORTS = 120, 5
# A count that leaps this far, in a fraction of the time that would take, is a resumed run's or another's.
LEAP_REPORTS, LEAP_TIME_SHARE = 50, 0.2
GAP_AFTER_START_S = 300  # start-up's words alone may be those of a new epoch or of an evaluation
# They are if they come this often, mostly at one count of steps. A restart then takes far longer than those.
MIN_ROUTINE_STARTS, ROUTINE_TOLERANCE_SHARE, MIN_ROUTINE_SHARE, ROUTINE_GAP_TIMES = 5, 0.1, 0.6, 5
# After its user's own bug, a launch tries the same again if it comes this soon, at about the same pace.
MAX_RETRY_S, LIKE_PACE_TIMES, PACE_REPORTS = 3600, 1.5, 50
DOWNTIME_SHARE = 0.9  # a first report that fills this much of the gap before it was timed by the clock


@dataclass(frozen=True)
class Attempt:
    rows: slice
    before: list[JobMessage]
    """Since the last step of the attempt before it."""
    is_restart: bool
    """Otherwise it is the first attempt of a run."""
    resumes: bool
    """From a checkpoint, so that it does the same work as the attempt before."""
    first_step_s: float


def find_attempts(reports: StepReports, messages: Sequence[JobMessage]) -> list[Attempt]:
    if not len(reports.end):
        return []
    before: dict[int, list[JobMessage]] = defaultdict(list)
    for row, message in zip(np.searchsorted(reports.end, [m.ts for m in messages]), messages, strict=True):
        before[int(row)].append(message)
    stride = reports.stride
    usual_s = stride * float(np.median(reports.duration))
    gap = np.append(0, np.diff(reports.end)) - usual_s
    advanced = np.diff(reports.number)
    fell = (advanced <= 0) & (reports.number[1:] >= 0)
    leapt = (advanced > LEAP_REPORTS * stride) & (gap[1:] < LEAP_TIME_SHARE * advanced / stride * usual_s)
    firsts = {0, *(np.flatnonzero(fell | leapt) + 1).tolist()}
    between = {row: own for row, own in before.items() if 0 < row < len(gap)}
    started = [row for row, own in between.items() if any(message.is_a_start for message in own)]
    routine_s = ROUTINE_GAP_TIMES * float(np.median(gap[started])) if _recur(reports.number[started]) else 0
    for row, own in between.items():
        ended, starts = any(map(is_fatal, own)) or has(own, Milestone.FINISH), row in started
        min_gap_s = GAP_AFTER_ERROR_S if ended else max(GAP_AFTER_START_S, routine_s)
        if (ended and starts) or ((ended or starts) and gap[row] > max(min_gap_s, GAP_REPORTS * usual_s)):
            firsts.add(row)
    bounds = itertools.pairwise([*sorted(firsts), len(reports.end)])
    return [_attempt(reports, slice(first, last), before[first], stride) for first, last in bounds]


def _recur(numbers: Floats) -> bool:
    if len(numbers) < MIN_ROUTINE_STARTS:
        return False
    gaps = np.diff(np.sort(numbers))
    return bool(np.isclose(gaps, np.median(gaps), rtol=ROUTINE_TOLERANCE_SHARE).mean() > MIN_ROUTINE_SHARE)


def _attempt(reports: StepReports, rows: slice, before: list[JobMessage], stride: float) -> Attempt:
    """A count that begins anew is another run, unless the one before it died and this one tries it again."""
    row = rows.start
    died = any(is_fatal(message) and not has_role(message, "stop") for message in before)
    from_the_top = reports.number[row] <= min(reports.number[row - 1], 2 * max(stride, reports[rows].stride))
    # A run that ended in its usual evaluation, and that the next does not get past, was over: another died.
    was_over = has(before, Milestone.FINISH) or (
        from_the_top
        and "evaluation" in reports.other_work[row]
        and any("evaluation" in work for work in reports.other_work[1:row])
        and reports.number[rows.stop - 1] <= reports.number[row - 1]
    )
    skips = reports.number[row] - reports.number[row - 1] > LEAP_REPORTS * stride
    goes_on = row > 0 and not (was_over or skips)
    resumes = goes_on and not from_the_top
    is_retry = goes_on and died and (not is_users_doing(before) or _is_soon_and_alike(reports, rows))
    return Attempt(rows, before, resumes or is_retry, resumes, _first_step_s(reports, rows))


def _first_step_s(reports: StepReports, rows: slice) -> float:
    """Where the count goes on, a time that was read off the clock holds the downtime too."""
    row, own = rows.start, reports.duration[rows]
    counted_s = own[0] * (reports.number[row] - reports.number[row - 1])
    if row and counted_s > DOWNTIME_SHARE * (reports.end[row] - reports.end[row - 1]):
        return float(min(own[0], np.median(own[1:] if len(own) > 1 else reports.duration)))
    return float(own[0])


def _is_soon_and_alike(reports: StepReports, rows: slice) -> bool:
    row = rows.start
    before, since = reports.duration[max(0, row - PACE_REPORTS) : row], reports.duration[rows][:PACE_REPORTS]
    is_alike = abs(np.log(np.median(since) / np.median(before))) < np.log(LIKE_PACE_TIMES)
    return bool(is_alike and reports.end[row] - reports.end[row - 1] < MAX_RETRY_S)
