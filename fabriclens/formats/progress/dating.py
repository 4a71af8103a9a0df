"""Put a log's steps and its other lines on one clock, whichever of them carry times."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from statistics import median

from fabriclens.formats.progress.timing import Step

# A dated line further from the next than this is not of the same start-up: a build's date, say.
MAX_QUIET_START_S = 2 * 3600
MAX_QUIET_END_S = 7 * 86_400
HOUR_S, SUNDAY, LAST_HOUR_OF_CHANGE = 3600, 6, 4
_MONTHS_OF_SUMMER_TIME = (3, 9, 10)


@dataclass(frozen=True)
class DatedLine:
    position: int
    stamp: float
    waited_s: float = 0
    """For how long, it says, nothing had moved."""


class Dating:
    """`lines` are the file's dated lines. With none, the last step ends at `latest`."""

    def __init__(
        self, steps: Sequence[Step], lines: Sequence[DatedLine], latest: float, zone: tzinfo | None
    ) -> None:
        self._steps, self._lines, self._zone = steps, lines, zone
        self._step_positions = [step.position for step in steps]
        self._line_positions = [line.position for line in lines]
        self._latest = latest
        self.by_stamps = any(step.stamp for step in steps)
        self.by_other_lines = False
        self.ends = self._stamped() if self.by_stamps else self._laid()
        """Of the steps."""

    def of(self, position: int, stamp: float | None, waited_s: float = 0) -> float:
        """The time of a line. It falls between the steps around it, whatever its own stamp says."""
        after = bisect_right(self._step_positions, position)
        earliest = self.ends[after - 1] + 1e-3 if after else 0
        if stamp is None:
            # With no steps to go by, a dated line before it may be from the start of the run.
            near = bisect_left(self._line_positions, position) - bool(self._steps)
            stamp = self._lines[near].stamp if 0 <= near < len(self._lines) else None
        if after < len(self.ends):
            latest = self.ends[after] - self._steps[after].seconds - 1e-3
            return max(
                earliest, min(latest, latest if stamp is None and not after else max(stamp or 0, self.start))
            )
        if not self.ends:
            return stamp or max([self._latest, *(line.stamp for line in self._lines[-1:])])
        plausible = stamp and stamp < earliest + MAX_QUIET_END_S
        return max(stamp or 0, earliest) if plausible and (stamp or 0) > earliest else earliest + waited_s

    @property
    def start(self) -> float:
        """When the log begins."""
        if self.ends:
            start = self.ends[0] - self._steps[0].spent_s
            before = self._lines[: bisect_left(self._line_positions, self._step_positions[0])]
        else:
            start, before = self._lines[-1].stamp if self._lines else self._latest, self._lines
        for stamp in sorted((line.stamp for line in before if line.stamp < start), reverse=True):
            if start - stamp > MAX_QUIET_START_S:
                break
            start = stamp
        return start

    def _stamped(self) -> list[float]:
        """A clock that is set back, or put forward for the summer, is not time that passed."""
        first = next(index for index, step in enumerate(self._steps) if step.stamp)
        end = (self._steps[first].stamp or 0) - sum(step.spent_s for step in self._steps[: first + 1])
        ends, shift = [], 0.0
        for before, step in itertools.pairwise([*self._steps[:1], *self._steps]):
            due = end + step.spent_s
            if step.stamp is None:
                end = due
            elif step.stamp + shift < end - 2:
                shift, end = due - step.stamp, due
            else:
                if not step.begins and self._is_summer_time(step, before):
                    shift -= HOUR_S
                end = max(end, step.stamp + shift)
            ends.append(end)
        return ends

    def _is_summer_time(self, step: Step, before: Step) -> bool:
        if step.spent_s < HOUR_S or not 0.9 * HOUR_S < step.spent_s - before.spent_s < 1.25 * HOUR_S:
            return False
        local = datetime.fromtimestamp(step.stamp or 0, self._zone)
        return (
            local.weekday() == SUNDAY
            and local.hour <= LAST_HOUR_OF_CHANGE
            and local.month in _MONTHS_OF_SUMMER_TIME
        )

    def _laid(self) -> list[float]:
        """Each attempt's steps lie back to back, as near to the dated lines around them as they fit."""
        steps = self._steps
        passed = list(itertools.accumulate(step.spent_s for step in steps))
        firsts = [index for index, step in enumerate(steps) if step.begins]
        bounds = list(itertools.pairwise([*firsts, len(steps)]))
        offsets = [self._offset(first, last, passed) for first, last in bounds]
        self.by_other_lines = any(offset is not None for offset in offsets)
        offset = next((known for known in offsets if known is not None), self._latest - sum(passed[-1:]))
        ends = []
        for (first, last), own in zip(bounds, offsets, strict=True):
            offset = max(offset, own or 0)
            ends += [offset + seconds for seconds in passed[first:last]]
        return ends

    def _offset(self, first: int, last: int, passed: Sequence[float]) -> float | None:
        at, lines = self._step_positions, self._lines
        begin, end = (
            bisect_right(self._line_positions, at[first]),
            bisect_left(self._line_positions, at[last - 1]),
        )
        since = bisect_right(self._line_positions, at[first - 1]) if first else 0
        until = bisect_left(self._line_positions, at[last]) if last < len(at) else len(lines)
        began = passed[first] - self._steps[first].spent_s
        earliest = lines[begin - 1].stamp - began if begin > since else None
        following = lines[max(begin, end) : until]
        waits = [line.stamp - line.waited_s for line in following if line.waited_s]
        latest = min([following[0].stamp, *waits]) - passed[last - 1] if following else None
        if inside := lines[begin:end]:
            near = median(line.stamp - passed[bisect_left(at, line.position) - 1] for line in inside[-200:])
            return near if latest is None else min(near, latest)
        if earliest is None or latest is None:
            return latest if earliest is None else earliest
        # Where a later attempt follows, the next dated line may as well be from its start.
        is_last = 0 < latest - earliest < MAX_QUIET_START_S and last == len(at)
        return latest if waits or is_last else earliest
