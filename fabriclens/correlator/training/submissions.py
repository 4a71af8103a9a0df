"""One file often holds many launches. Those that do not carry on the one before are judged apart."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fabriclens.correlator.training.attempts import Attempt, find_attempts, has, is_fatal
from fabriclens.formats.signatures import signatures
from fabriclens.model import units
from fabriclens.model.messages import Milestone
from fabriclens.model.times import moment
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.job_logs import JobMessage, StepReports, read_messages, read_step_reports
from fabriclens.store.queries.timings import StepScope

# A script may train several models in turn, and goes on to the next sooner than this.
MAX_GAP_IN_A_SCRIPT_S = 3600
# A last launch with fewer reports, and no error, has not got far enough to be the subject.
MIN_REPORTS = 5
UNLIKE_LENGTH = 2


@dataclass(frozen=True)
class Submission:
    """A launch, with its restarts and the runs that its script went on to."""

    start: float
    first_row: int
    first_message: int


def find_submissions(reports: StepReports, messages: Sequence[JobMessage], start: float) -> list[Submission]:
    found, attempts = [Submission(start, 0, 0)], find_attempts(reports, messages)
    # The trainings of one script, or epochs that were taken for them, are of like length.
    lengths = [
        reports.number[one.rows.stop - 1]
        for one, other in itertools.pairwise(attempts)
        if not other.is_restart
    ]
    are_unlike = len(lengths) > 1 and max(lengths) > UNLIKE_LENGTH * min(lengths)
    for previous, attempt in itertools.pairwise(attempts):
        if not attempt.is_restart and (are_unlike or _is_submitted_anew(reports, attempt)):
            found.append(_submission(reports, messages, attempt, float(reports.end[previous.rows.stop - 1])))
    last = found[-1]
    has_barely_begun = len(reports.end) - last.first_row < MIN_REPORTS and not any(
        map(is_fatal, messages[last.first_message :])
    )
    return found[:-1] if has_barely_begun and len(found) > 1 else found


def _is_submitted_anew(reports: StepReports, attempt: Attempt) -> bool:
    row, told = attempt.rows.start, attempt.before
    gap_s = reports.end[row] - reports.end[row - 1] - attempt.first_step_s
    was_abandoned = any(map(is_fatal, told)) or (
        has(told, Milestone.LAUNCH) and not has(told, Milestone.FINISH)
    )
    return was_abandoned or bool(gap_s > MAX_GAP_IN_A_SCRIPT_S)


def _submission(
    reports: StepReports, messages: Sequence[JobMessage], attempt: Attempt, earliest: float
) -> Submission:
    row = attempt.rows.start
    own = list(
        itertools.takewhile(
            lambda message: not is_fatal(message) and message.kind != Milestone.FINISH,
            reversed(attempt.before),
        )
    )
    began = float(reports.end[row] - attempt.first_step_s)
    times = (m.ts for m in own if m.is_a_start and m.ts > max(earliest, began - MAX_GAP_IN_A_SCRIPT_S))
    until_first_step = sum(message.ts <= reports.end[row] for message in messages)
    return Submission(max(earliest, min([began, *times])), row, until_first_step - len(own))


def _earlier_deaths(messages: Sequence[JobMessage], last: Submission) -> list[str]:
    """What the launches before it died of."""
    fatal = (signatures()[m.kind] for m in messages[: last.first_message] if is_fatal(m))
    return list(dict.fromkeys(told.title for told in fatal if told.role in ("error", "exception")))


@dataclass(frozen=True)
class LastSubmission:
    start: float
    remark: str
    """For the summary."""
    blind_spot: str


def read_last_submission(engine: Engine, scope: StepScope) -> LastSubmission | None:
    """None where the step's files hold only one."""
    messages = read_messages(engine, scope)
    *earlier, last = find_submissions(read_step_reports(engine, scope), messages, scope.start)
    if not earlier:
        return None
    errors = _earlier_deaths(messages, last)
    died = f"; earlier ones died of {units.listing(errors, 2)}" * bool(errors)
    return LastSubmission(
        last.start,
        f"This is the last of {len(earlier) + 1:,} submissions in its log{died}.",
        f"The earlier submissions. `--to {moment(last.start):%Y-%m-%dT%H:%M:%SZ}` gives the one before this.",
    )
