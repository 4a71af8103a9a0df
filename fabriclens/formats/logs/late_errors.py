"""The line that tells of a job's death is not always printed after its last step."""

import itertools
from bisect import bisect_right
from collections.abc import Sequence

from fabriclens.formats.logs.messages import Message
from fabriclens.formats.progress.step_counters import has_between
from fabriclens.formats.progress.step_series import StepSeries
from fabriclens.model.causes import ENDED_FROM_OUTSIDE
from fabriclens.model.messages import STARTS

GRACE_S = 120  # a job works on between the scheduler's signal and its kill
BUFFERED_LINES = 150  # Python holds back 8 kB of standard output, and writes it after the traceback


def move_late_errors(messages: Sequence[Message], series: StepSeries) -> None:
    """Put each such message after the last step of its attempt."""
    steps = series.steps
    positions = [step.position for step in steps]
    passed = list(itertools.accumulate(step.spent_s for step in steps))
    lasts = [at for at in range(len(steps)) if at + 1 == len(steps) or steps[at + 1].starts_attempt]
    starts = [message.position for message in messages if message.kind in STARTS]
    may_be_buffered = series.kind.style != "bar" and not series.timing.dated
    for message in messages:
        signature, after = message.signature, bisect_right(positions, message.position)
        if not signature or after == len(steps) or steps[after].starts_attempt:
            continue
        last = lasts[bisect_right(lasts, after - 1)]
        if series.ends_at(steps[last]) or has_between(starts, message.position + 1, positions[last] + 1):
            continue
        in_grace = signature.cause in ENDED_FROM_OUTSIDE and passed[last] - passed[after] <= GRACE_S
        buffered = may_be_buffered and message.raised
        if in_grace or (buffered and positions[last] - message.position <= BUFFERED_LINES):
            message.position = positions[last]
