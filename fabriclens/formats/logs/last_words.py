"""The line that tells of a job's death is not always printed after its last step."""

import itertools
from bisect import bisect_right
from collections.abc import Sequence

from fabriclens.formats.logs.messages import Message
from fabriclens.formats.progress.step_series import StepSeries
from fabriclens.formats.signatures import signatures
from fabriclens.model.causes import ENDED_FROM_OUTSIDE
from fabriclens.model.messages import STARTS

# A job works on between the scheduler's signal and its kill.
GRACE_S = 120
# Python holds back 8 kB of standard output, and writes it after the traceback.
BUFFERED_LINES = 150


def move_last_words(messages: Sequence[Message], account: StepSeries) -> None:
    """Put each such message after the last step of its attempt."""
    steps, table = account.steps, signatures()
    positions = [step.position for step in steps]
    passed = list(itertools.accumulate(step.spent_s for step in steps))
    lasts = [index for index in range(len(steps)) if index + 1 == len(steps) or steps[index + 1].begins]
    starts = [message.position for message in messages if message.kind in STARTS]
    may_be_buffered = account.kind.style != "bar" and not account.timing.dated
    for message in messages:
        signature, after = table.get(message.kind), bisect_right(positions, message.position)
        if not signature or after == len(steps) or steps[after].begins:
            continue
        last = lasts[bisect_right(lasts, after - 1)]
        if account.ends_at(steps[last]) or bisect_right(starts, message.position) < bisect_right(
            starts, positions[last]
        ):
            continue
        in_grace = signature.cause in ENDED_FROM_OUTSIDE and passed[last] - passed[after] <= GRACE_S
        buffered = may_be_buffered and message.raised and positions[last] - message.position <= BUFFERED_LINES
        if in_grace or buffered:
            message.position = positions[last]
