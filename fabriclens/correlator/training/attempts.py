"""A log as a series of attempts. One that follows a death, or goes back to a checkpoint, is a restart."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.formats.signatures import signatures
from fabriclens.model.causes import Cause
from fabriclens.model.messages import Milestone
from fabriclens.store.queries.job_logs import JobMessage, StepReports

# A job survives many an error. It did not if its next step came this much later, and this many reports.
GAP_AFTER_ERROR_S, GAP_REPORTS = 120, 5
LEAP_REPORTS = 50
# An error this many lines after a death is another launch's.
LINES_APART = 100
# Start-up's words alone may be those of a new epoch or of an evaluation.
GAP_AFTER_START_S, START_RECURS = 300, 5
# After its user's own bug, a launch tries the same again if it comes this soon, at about the same pace.
MAX_RETRY_S, LIKE_PACE, PACE_REPORTS = 3600, 1.5, 50
_NUMBERS = re.compile(r"\d+")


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


def is_fatal(message: JobMessage) -> bool:
    signature = signatures().get(message.kind)
    return signature is not None and signature.ends_a_job


def has(messages: Sequence[JobMessage], milestone: Milestone) -> bool:
    return any(message.kind == milestone for message in messages)


def is_users_doing(messages: Sequence[JobMessage]) -> bool:
    """A bug or a decision of theirs ended it, so that what they launch next may be something else."""
    told = (signatures()[message.kind] for message in messages if is_fatal(message))
    first = next((signature for signature in told if signature.role not in ("exit", "victim")), None)
    return first is not None and first.owner == "job" and first.cause is not Cause.TIME_LIMIT


def _is_relaunch(start: JobMessage, since: Sequence[JobMessage]) -> bool:
    """Each rank's output may come in one piece: its start-up and its error, and then the next one's."""
    is_over = any(is_fatal(m) and signatures()[m.kind].role in ("exit", "stop") for m in since)
    return is_over or start.kind == Milestone.LAUNCH or start.ts - since[-1].ts > 1


def _is_another_launchs(error: JobMessage, since: Sequence[JobMessage]) -> bool:
    signature, last = signatures()[error.kind], next(filter(is_fatal, reversed(since)))
    if signature.role not in ("error", "exception") or error.rank is not None:
        return False
    if signature.owner == "setup" and signatures()[last.kind].role == "exit":
        return True
    # Each rank's traceback may be long.
    is_repeated = _NUMBERS.sub("", error.text) == _NUMBERS.sub("", last.text)
    return error.line - since[-1].line > LINES_APART and not is_repeated


def deaths(messages: Sequence[JobMessage]) -> list[list[JobMessage]]:
    """Of messages with no step between them, those of each attempt that died."""
    groups: list[list[JobMessage]] = [[]]
    died = False
    for message in messages:
        if is_fatal(message) and died and _is_another_launchs(message, groups[-1]):
            groups.append([])
        elif died and message.is_a_start and _is_relaunch(message, groups[-1]):
            groups.append([])
            died = False
        groups[-1].append(message)
        if is_fatal(message):
            # While other ranks live, one's error is not the end.
            died = message.rank is None or signatures()[message.kind].role == "exit"
    return [group for group in groups if any(map(is_fatal, group))]


def find_attempts(reports: StepReports, messages: Sequence[JobMessage]) -> list[Attempt]:
    if not len(reports.end):
        return []
    before: dict[int, list[JobMessage]] = defaultdict(list)
    for row, message in zip(np.searchsorted(reports.end, [m.ts for m in messages]), messages, strict=True):
        before[int(row)].append(message)
    stride = reports.stride
    usual_s = stride * float(np.median(reports.duration))
    gap = np.append(0, np.diff(reports.end)) - usual_s
    started = [row for row, told in before.items() if 0 < row < len(gap) and any(m.is_a_start for m in told)]
    routine_s = START_RECURS * float(np.median(gap[started])) if _keep_time(reports.number[started]) else 0
    firsts = {0, *(np.flatnonzero((np.diff(reports.number) <= 0) & (reports.number[1:] >= 0)) + 1).tolist()}
    # A count that leaps is that of a resumed run, or of another.
    leapt = (np.diff(reports.number) > LEAP_REPORTS * stride) & (
        gap[1:] < 0.2 * np.diff(reports.number) / stride * usual_s
    )
    firsts.update((np.flatnonzero(leapt) + 1).tolist())
    for row, told in before.items():
        if 0 < row < len(gap):
            died, starts, long = any(map(is_fatal, told)), row in started, gap[row] > GAP_REPORTS * usual_s
            ended = died or has(told, Milestone.FINISH)
            if (ended and (starts or (long and gap[row] > GAP_AFTER_ERROR_S))) or (
                starts and long and gap[row] > max(GAP_AFTER_START_S, routine_s)
            ):
                firsts.add(row)
    bounds = itertools.pairwise([*sorted(firsts), len(reports.end)])
    return [_attempt(reports, slice(first, last), before[first], stride) for first, last in bounds]


def _keep_time(numbers: Floats) -> bool:
    gaps = np.diff(np.sort(numbers))
    return len(numbers) >= START_RECURS and bool(np.isclose(gaps, np.median(gaps), rtol=0.1).mean() > 0.6)


def _attempt(reports: StepReports, rows: slice, told: list[JobMessage], stride: float) -> Attempt:
    """A count that begins anew is another run, unless the one before it died and this one tries it again."""
    row = rows.start
    died = any(is_fatal(message) and signatures()[message.kind].role != "stop" for message in told)
    from_the_top = reports.number[row] <= min(reports.number[row - 1], 2 * max(stride, reports[rows].stride))
    # A run that ended in its usual evaluation, and that the next does not get past, was over: another died.
    was_over = has(told, Milestone.FINISH) or (
        from_the_top
        and "evaluation" in reports.other_work[row]
        and any("evaluation" in said for said in reports.other_work[1:row])
        and reports.number[rows.stop - 1] <= reports.number[row - 1]
    )
    skips = reports.number[row] - reports.number[row - 1] > LEAP_REPORTS * stride
    goes_on = row > 0 and not (was_over or skips)
    resumes = goes_on and not from_the_top
    is_retry = goes_on and died and (not is_users_doing(told) or _is_soon_and_alike(reports, rows))
    return Attempt(rows, told, resumes or is_retry, resumes, _first_step_s(reports, rows))


def _first_step_s(reports: StepReports, rows: slice) -> float:
    """Where the count goes on, a time that was read off the clock holds the downtime too."""
    row, own = rows.start, reports.duration[rows]
    counted_s = own[0] * (reports.number[row] - reports.number[row - 1])
    if row and counted_s > 0.9 * (reports.end[row] - reports.end[row - 1]):
        return float(min(own[0], np.median(own[1:] if len(own) > 1 else reports.duration)))
    return float(own[0])


def _is_soon_and_alike(reports: StepReports, rows: slice) -> bool:
    row = rows.start
    before, since = reports.duration[max(0, row - PACE_REPORTS) : row], reports.duration[rows][:PACE_REPORTS]
    is_alike = abs(np.log(np.median(since) / np.median(before))) < np.log(LIKE_PACE)
    return bool(is_alike and reports.end[row] - reports.end[row - 1] < MAX_RETRY_S)
