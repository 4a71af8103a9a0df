"""Where the time between a log's first and last step went, report by report."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.timegrid import Span, ratio
from fabriclens.correlator.training import pauses
from fabriclens.correlator.training.attempts import find_attempts
from fabriclens.correlator.training.slow_stretches import MIN_NOISE, Level, find_levels
from fabriclens.model.answers.time_budget import Spent
from fabriclens.model.messages import Milestone
from fabriclens.store.queries.job_logs import JobMessage, StepReports

WARM_UP_REPORTS, WARM_UP_SLOWER, LIKE_THE_OTHERS = 12, 1.05, 0.25
MAX_BATCH_CHANGE, WAITS_FOR_DATA = 65, 0.3
MAX_LOADER_WORKERS = 64
_TICKS_S = (60, 36, 6, 1, 0.6, 0.1)
# A checkpoint or an evaluation that takes this many times as long as the others, and this long, has stalled.
OVERLONG, OVERLONG_S, MIN_TO_COMPARE = 10, 600, 3
MAX_LONE_PAUSE_S = 4 * 3600
# Where nearly every report spans the end of an epoch, those are the ordinary ones.
MIN_ORDINARY = 0.1
OTHER_WORK = {
    "evaluation": Spent.EVALUATION,
    "checkpoint": Spent.CHECKPOINTS,
    "evaluation_and_checkpoint": Spent.EVALUATION_AND_CHECKPOINTS,
    "new_epoch": Spent.EPOCH_CHANGES,
    "another_bar": Spent.OTHER_WORK,
}


class TimeAccounting:
    """All arrays have one value for each report."""

    def __init__(self, reports: StepReports, messages: Sequence[JobMessage]) -> None:
        self.reports, self.end, self.number = reports, reports.end, reports.number
        advanced = np.diff(self.number)
        self.stride, self.attempts = reports.stride, find_attempts(reports, messages)
        self.begins = np.zeros(len(self.end), bool)
        self.begins[[attempt.rows.start for attempt in self.attempts]] = True
        elapsed = np.append(np.inf, np.diff(self.end))
        first_count = self.number.clip(1, self.stride if len(self.end) > 1 else None)
        self.count = np.where(self.begins, first_count, np.append(1, advanced).clip(min=1))
        duration = reports.duration.copy()
        duration[self.begins] = [attempt.first_step_s for attempt in self.attempts]
        self.spent = np.where(self.begins, np.minimum(elapsed, duration), elapsed)
        if len(self.end) == 1:
            self.spent = duration * self.count
        tick_s, stated = _tick(elapsed[~self.begins]), duration * self.count
        agrees = self.begins | (np.abs(self.spent - stated) <= tick_s + 1e-5)
        self.seconds = np.maximum(np.where(agrees, duration, self.spent / self.count), 1e-6)
        """Of one step, with any pause shared out. A stated time is finer than a clock that agrees with it."""
        is_finer = (agrees & (np.abs(self.spent - stated) > 1e-4)).mean() > 0.5
        self.tick_s = 0 if is_finer else tick_s
        """The resolution of those seconds times the count."""
        self.excess: dict[Spent, Floats] = defaultdict(lambda: np.zeros(len(self.end)))
        """The seconds beyond the usual pace, by what they went to."""
        self.level = self.seconds.copy()
        """What a step should have taken."""
        self.ordinary = np.zeros(len(self.end), bool)
        self.levels: list[Level] = []
        self.runs = self._runs(messages)
        """Parts that are judged apart: another run, or another batch size or mesh."""
        self.repeated = self._repeated()
        for rows in self.runs:
            self._judge(rows)

    @cached_property
    def usual_s(self) -> float:
        """Of the run that took longest, outside its slow stretches."""
        rows = np.zeros(len(self.end), bool)
        rows[max(self.runs, key=lambda run: self.spent[run][self.ordinary[run]].sum())] = True
        calm = rows & self.ordinary & (self.excess[Spent.SLOWDOWN] == 0)
        if not calm.any():
            return float(np.median(self.seconds[rows]))
        return float(np.average(self.seconds[calm], weights=self.count[calm]))

    @cached_property
    def telling(self) -> Mask:
        """The reports that show the usual pace. An attempt's first does if it is like the others."""
        return self.ordinary | (self.begins & (np.abs(self.seconds / self.usual_s - 1) < LIKE_THE_OTHERS))

    @property
    def scatter(self) -> float:
        """Of the steps' own times, beyond what a coarse clock adds."""
        rounding = self.tick_s / float(np.median(self.spent) or 1)
        return max(0, pauses.scatter(self.reports.duration[self.ordinary]) - rounding)

    def slower_than(self, other: "TimeAccounting") -> float:
        """For the same work, where both logs give it."""
        works = [history.reports.work[np.isfinite(history.reports.work)] for history in (self, other)]
        more = float(np.median(works[0]) / np.median(works[1])) if all(map(np.any, works)) else 1
        # One log may count tokens, and the other samples.
        return (
            self.usual_s / other.usual_s / (more if 1 / MAX_BATCH_CHANGE < more < MAX_BATCH_CHANGE else 1) - 1
        )

    def inside(self, span: Span) -> Floats:
        """The share of each report's time that lies in the span."""
        overlap = np.minimum(self.end, span[1]) - np.maximum(self.end - self.spent, span[0])
        at_once = (self.end >= span[0]) & (self.end <= span[1])
        return np.where(self.spent > 0, ratio(overlap.clip(min=0), self.spent), at_once)

    def _runs(self, messages: Sequence[JobMessage]) -> list[slice]:
        firsts = {attempt.rows.start for attempt in self.attempts if not attempt.resumes}
        firsts.update(
            np.searchsorted(self.end, [m.ts for m in messages if m.kind == Milestone.RESHAPE]).tolist()
        )
        return list(itertools.starmap(slice, itertools.pairwise(sorted({*firsts, len(self.end)}))))

    def _repeated(self) -> Mask:
        """Steps whose work a restart threw away."""
        repeated, since = np.zeros(len(self.end), bool), 0
        for attempt in self.attempts:
            first = attempt.rows.start
            since = since if attempt.is_restart else first
            repeated[since:first] |= (self.number[since:first] >= self.number[first]) & (
                self.number[first] >= 0
            )
        return repeated

    def _judge(self, rows: slice) -> None:
        seconds, count, said = self.seconds[rows], self.count[rows], self.reports.other_work[rows]
        warming = self._warm_up()[rows]
        marked = (said != "") & ~warming
        ordinary = ~warming & ~marked
        if ordinary.sum() < MIN_TO_COMPARE or count[ordinary].sum() < MIN_ORDINARY * count[marked].sum():
            ordinary, marked = ~warming, np.zeros(len(seconds), bool)
        level, noise = pauses.local_level(seconds, ordinary), pauses.scatter(seconds[ordinary])
        usual_s, phases = pauses.recurring_phases(seconds, count, self.number[rows], self.stride)
        level = np.where(phases, usual_s, level)
        noise = max(noise, MIN_NOISE, self.tick_s / float(np.median(level * count)) / 3)
        excess = ((seconds - level) * count).clip(min=0)
        slow = pauses.outliers(seconds, level, excess, noise, self.tick_s) & ~warming
        slow &= ordinary.sum() >= MIN_TO_COMPARE
        # The step after a checkpoint is often slow too.
        said = np.where(
            slow & ~marked & np.append(False, marked[:-1]), np.roll(said, 1), np.where(marked, said, "")
        )
        announced = slow & (said != "")
        for name, spent_on in OTHER_WORK.items():
            own = (said == name) & (slow | (seconds > level * (1 + 2 * noise)))
            overlong = self._overlong(rows, own, excess)
            self.excess[spent_on][rows] = excess * (own & ~overlong)
            slow &= (said != name) | overlong
        grown = pauses.grown(self.excess[Spent.CHECKPOINTS][rows])
        self.excess[Spent.SLOW_CHECKPOINTS][rows] = grown
        self.excess[Spent.CHECKPOINTS][rows] -= grown
        regular = pauses.recurring(slow, self.number[rows], excess, self.stride)
        # One that the log does not announce may keep the rhythm of those that it does.
        regular |= slow & pauses.recurring(slow | announced, self.number[rows], excess, self.stride)
        regular |= slow & phases
        # With N workers, a loader that cannot keep up holds up every Nth step.
        for_data = regular & (self.reports.data_s[rows] * count > excess / 2)
        regular &= ~for_data | (for_data.sum() * MAX_LOADER_WORKERS < count.sum())
        regular &= ~self._overlong(rows, regular | announced, excess)
        self.excess[Spent.STARTUP][rows] = (self.spent[rows] - level * count).clip(min=0) * warming
        self.excess[Spent.REGULAR_PAUSES][rows] = excess * regular
        self.excess[Spent.STALLS][rows] = excess * (slow & ~regular)
        self.level[rows], self.ordinary[rows] = level, ordinary & ~slow & (said == "")
        usable = np.flatnonzero(self.ordinary[rows]) + rows.start
        # Work is often a rate times a time, and a step that waits for its data has not grown.
        work = np.where(self.reports.data_s > WAITS_FOR_DATA * self.seconds, np.nan, self.reports.work)
        for found in find_levels(usable, self.seconds * self.count, self.count, work, self.tick_s):
            self.levels.append(found)
            if found.is_slow:
                within = slice(found.rows[0], found.rows[-1] + 1)
                # The pauses in between may have held far quicker steps.
                mean_s = np.average(self.seconds[within], weights=self.count[within])
                lost_s = max(0, min(found.seconds, mean_s) - found.before_s)
                self.excess[Spent.SLOWDOWN][within] = lost_s * self.count[within]
                self.level[within] = found.before_s

    def _overlong(self, rows: slice, pausing: Mask, excess: Floats) -> Mask:
        """Pauses far longer than the others of their kind, unless they are a kind of their own."""
        longest_s = float(MAX_LONE_PAUSE_S)
        if pausing.sum() >= MIN_TO_COMPARE:
            longest_s = max(OVERLONG_S, OVERLONG * float(np.quantile(excess[pausing], 0.75, method="lower")))
        overlong = pausing & (excess > longest_s)
        return overlong & ~pauses.recurring(overlong, self.number[rows], excess, self.stride)

    def _warm_up(self) -> Mask:
        warming = self.begins.copy()
        for attempt in self.attempts:
            seconds = self.seconds[attempt.rows][1:]
            # A short benchmark may spend half of its steps on it.
            is_short = self.count[attempt.rows].sum() <= WARM_UP_REPORTS
            if early := min(WARM_UP_REPORTS, len(seconds) // (2 if is_short else 3)):
                settled = np.median(seconds[early : 2 * early + 1])
                slow = np.flatnonzero(seconds[:early] > WARM_UP_SLOWER * settled)
                # Compilation comes back a few times in the first steps.
                ours = slow[
                    (self.count[attempt.rows][1:].cumsum()[slow] <= WARM_UP_REPORTS)
                    | (slow == np.arange(len(slow)))
                ]
                warming[attempt.rows.start + 1 + ours] = True
        return warming


def _tick(elapsed: Floats) -> float:
    """The resolution of the log's clock. Steps that all take a minute do not make it coarse."""
    for tick in _TICKS_S if len(elapsed) else ():
        on_ticks = np.abs(elapsed / tick - np.round(elapsed / tick)) < 1e-3
        if on_ticks.mean() > 0.7 and (tick <= 1 or np.count_nonzero(np.diff(elapsed)) > 0.2 * len(elapsed)):
            return tick
    return 0
