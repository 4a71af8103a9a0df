"""How long each step waited for its data loader, in whichever unit the log gives that."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from fabriclens.formats.progress.fields import Field
from fabriclens.formats.progress.spellings import Role
from fabriclens.formats.progress.step_clock import MIN_AGREEING_SHARE, LoggedDuration, StepClock
from fabriclens.formats.progress.step_counters import Column, known

MAX_DATA_SHARE = 0.98  # a line's only time, if it is the whole step's, is no wait for data
TRIMMED_SHARE = 0.1  # the longest steps hold pauses


def data_times(columns: dict[Field, Column], duration: LoggedDuration | None, clock: StepClock) -> Column:
    """A trainer may time its batches and count something else, so they are scaled as its own step time is."""
    clocked = [gap / steps for gap, steps in clock.intervals if gap]
    is_of_steps = duration and duration.field.role not in (Role.PART_TIME, Role.WORK_RATE)
    logged = known(duration.seconds) if duration and is_of_steps else []
    step_s = median(logged or clocked or [0])
    shrink = _trimmed_mean(clocked) / _trimmed_mean(logged) if clocked and any(logged) else 1
    for field, values in columns.items():
        if field.role is Role.DATA_TIME:
            typical = median(known(values))
            scale = duration.scale if duration and not field.has_unit else 1
            longest_s = step_s * (1 if logged else MAX_DATA_SHARE)
            if not field.has_unit and typical > step_s and typical * scale > longest_s:
                scale = 1e-3
            if typical * scale <= longest_s:
                factor = scale * (shrink if shrink < MIN_AGREEING_SHARE else 1)
                return [value and round(value * factor, 9) for value in values]
    return [None] * len(clock.rows)


def _trimmed_mean(values: Sequence[float]) -> float:
    """A loader may keep every fourth step waiting, which a median would miss."""
    return fmean(sorted(values)[: math.ceil(len(values) * (1 - TRIMMED_SHARE))]) or max(values)
