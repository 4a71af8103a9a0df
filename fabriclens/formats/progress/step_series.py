"""Of a log's kinds of line, the one that tells most about the training's steps."""

import itertools
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median, quantiles

from fabriclens.formats.progress.fields import UNKNOWN_NAME, Field
from fabriclens.formats.progress.reports import LineKind, Report, Style
from fabriclens.formats.progress.spellings import Role
from fabriclens.formats.progress.step_counters import Count, Counted, count_steps
from fabriclens.formats.progress.timing import Step, Timing, time_steps

# Lines with no loss must recur this often before they are taken for steps; bare fractions, more often.
MIN_PLAIN_REPORTS, MIN_FRACTIONS = 8, 32
MIN_OF_A_SEQUEL = 5
ENOUGH_REPORTS = 400
BURST = 20
LIKE_TOTAL = 0.005
MAX_RUN_S = 365 * 86_400
_TRUST: dict[Style, float] = {
    "pattern": 1e6,
    "steps": 3,
    "bar": 2,
    "epochs": 1,
    "detail": 0.5,
    "uncounted": 0.5,
}


@dataclass(frozen=True)
class StepSeries:
    """The steps that one kind of line tells of."""

    kind: LineKind
    count: Count
    timing: Timing
    trains: bool
    kinds: frozenset[LineKind]
    """With those of other attempts."""

    @property
    def steps(self) -> list[Step]:
        return self.timing.steps

    @property
    def covered_s(self) -> float:
        return sum(step.spent_s for step in self.steps)

    def ends_at(self, step: Step) -> bool:
        """A bar shows its last step. Other lines may count from 0, or leave it out."""
        left = 0 if self.kind.style == "bar" else self.count.stride
        return step.total is not None and step.iteration + left >= step.total

    @property
    def merit(self) -> float:
        states = self.timing.duration or _has_a_rate(self.count.rows[0].report)
        trust = _TRUST[self.kind.style] * (1.5 if states else 1) * (1 if self.trains else 0.5)
        # A count that moves several times at once, and then rests, is of what is logged.
        in_bursts = (
            not states and median(s.spent_s for s in self.steps) * BURST * len(self.steps) < self.covered_s
        )
        return trust / (BURST if in_bursts else 1) * math.sqrt(min(len(self.steps), ENOUGH_REPORTS))


def best_account(
    series: Mapping[LineKind, list[Report]],
    breaks: Sequence[int],
    settings: Mapping[str, str],
    *,
    sampled: bool,
) -> StepSeries | None:
    """Perhaps with no timed step, where a count is all that there is."""
    accounts = [
        replace(found, kinds=frozenset(kinds))
        for kinds, reports in _joined(series)
        if (found := _account(kinds[0], reports, breaks, settings, sampled))
    ]
    timed = [account for account in accounts if account.steps]
    # Dated losses with no count are a last resort.
    timed = [a for a in timed if a.kind.style != "uncounted"] or timed
    # A line of an epoch may begin with its validation loss.
    timed = [a for a in timed if not a.kind.evaluates] or [a for a in timed if a.trains or _times_training(a)]
    if summary := None if timed else _from_summary(series):
        return summary
    if not timed:
        counting = (
            a for a in accounts if a.trains and (len(a.count.rows) > 2 or _has_a_rate(series[a.kind][0]))
        )
        return max(counting, key=lambda a: (not a.kind.evaluates, len(a.count.rows)), default=None)
    # A bar with no label may be an evaluation's, and outlast the training in a log that ends early.
    telling = [a for a in timed if len(a.steps) > 2]
    telling = [a for a in telling if a.trains and a.count.counter] or telling
    longest = max((a.covered_s for a in telling), default=0)

    def merit(account: StepSeries) -> float:
        share = account.covered_s / longest if longest else 1
        return account.merit * min(1, 2 * share, 1.5 / (share or 1)) ** 2

    best = max(timed, key=merit)
    for step in best.steps[-1:]:
        ends = (a.steps[-1] for a in timed if a.steps[-1].iteration == step.iteration)
        step.total = step.total or next((end.total for end in ends if end.total), None)
    return _with_sequels(best, timed, breaks)


def _joined(series: Mapping[LineKind, list[Report]]) -> Iterator[tuple[list[LineKind], list[Report]]]:
    """Epochs may differ in length by a few steps."""
    groups: list[list[LineKind]] = []
    for kind in series:
        alike = (
            group
            for group in groups
            if group[0]._replace(total=kind.total) == kind
            if abs((group[0].total or 0) - (kind.total or 0)) <= LIKE_TOTAL * (kind.total or 0)
        )
        if (group := next(alike, None)) is None:
            groups.append(group := [])
        group.append(kind)
    for group in groups:
        yield group, sorted((r for kind in group for r in series[kind]), key=lambda report: report.position)


def _from_summary(series: Mapping[LineKind, list[Report]]) -> StepSeries | None:
    """A closing line may give the run's length and its mean rate."""
    for kind, reports in series.items():
        report = reports[-1]
        values = {field.role: value for field, value in report.values.items()}
        seconds, rate = values.get(Role.CLOCK, 0), values.get(Role.STEP_RATE, 0)
        if not kind.evaluates and (steps := round(min(seconds * rate, 1e12))) >= 1 and seconds < MAX_RUN_S:
            step = Step(
                report.position, steps, seconds / steps, seconds, None, True, False, None, None, steps
            )
            count = Count([Counted(report, steps, steps, None)], Field(Role.STEP, "rate times run time"), 1)
            return StepSeries(kind, count, Timing([step], "run time", None, False), True, frozenset({kind}))
    return None


def _times_training(account: StepSeries) -> bool:
    """An evaluation's line may give the training's step and clock."""
    return bool(account.count.counter and account.count.counter.name and account.timing.clock)


def _has_a_rate(report: Report) -> bool:
    return any(field.role is Role.WORK_RATE for field in report.values)


def _come_one_by_one(reports: list[Report]) -> bool:
    """Lines that come in groups are those of several ranks or losses."""
    gaps = [(b.stamp or 0) - (a.stamp or 0) for a, b in itertools.pairwise(reports)]
    return len(gaps) >= MIN_FRACTIONS and 0 < median(gaps) < 3 * quantiles(gaps, n=10)[0]


def _account(
    kind: LineKind, reports: list[Report], breaks: Sequence[int], settings: Mapping[str, str], sampled: bool
) -> StepSeries | None:
    roles = {field.role for report in reports[:5] for field in report.values}
    if kind.style == "detail" and not roles & {Role.STEP_TIME, Role.MEAN_TIME}:
        return None
    if kind.style == "uncounted" and not _come_one_by_one(reports):
        return None
    count = count_steps(reports, breaks)
    if not count.rows or (kind.words.startswith(UNKNOWN_NAME) and not count.counter):
        return None
    timing, trains = time_steps(count, settings, sampled=sampled), any(report.trains for report in reports)
    if timing.counts_samples:
        count = count_steps(reports, breaks, batch=count.stride)
        timing = time_steps(count, settings, sampled=sampled)
    named = count.counter is not None and bool(count.counter.name)
    trains |= named and _has_a_rate(reports[0])
    evident = trains or kind.style == "bar" or (named and timing.duration)
    if not evident and len(count.rows) < (MIN_PLAIN_REPORTS if named or timing.duration else MIN_FRACTIONS):
        return None
    return StepSeries(kind, count, timing, trains, frozenset({kind}))


def _with_sequels(best: StepSeries, timed: list[StepSeries], breaks: Sequence[int]) -> StepSeries:
    """Another attempt or run in the file may have other words, another total or another printing rank."""
    steps, kinds = list(best.steps), set(best.kinds)
    for other in sorted((a for a in timed if _may_follow(a, best)), key=lambda a: -a.covered_s):
        positions = [step.position for step in steps]
        between: dict[int, list[Step]] = defaultdict(list)
        for step in other.steps:
            between[bisect_left(positions, step.position)].append(step)
        edges = {gap for gap in between if gap in (0, len(positions)) or steps[gap].begins}
        # What also comes between the steps of one attempt is a part of it, such as its evaluation.
        is_apart = 2 * len(edges) > len(between)
        for gap, own in between.items():
            # Before the first step, the start is that of the steps that follow.
            since, until = (positions[gap - 1], own[0].position) if gap else (own[-1].position, positions[0])
            starts = bisect_left(breaks, since) < bisect_left(breaks, until)
            is_break = starts or (other.kind[:3] == best.kind[:3] and is_apart and gap in edges)
            by_another_rank = len(between) == 1 and other.kind[:4] == best.kind[:4]
            if is_break and (len(own) >= MIN_OF_A_SEQUEL or (by_another_rank and len(own) > 1)):
                own[0].begins = True
                steps += own
                kinds |= other.kinds
        steps.sort(key=lambda step: step.position)
    return replace(best, timing=replace(best.timing, steps=steps), kinds=frozenset(kinds))


def _may_follow(other: StepSeries, best: StepSeries) -> bool:
    ours, theirs = ((a.kind.style, a.trains, a.timing.dated) for a in (best, other))
    if other is best or ours != theirs or other.trains:
        return other is not best and ours == theirs
    # Without a loss it may be an evaluation's, which begins before the training's count is full.
    first = min(best, other, key=lambda account: account.steps[0].position)
    is_full = first.steps[-1].iteration % (first.kind.total or 1) == 0
    return other.kind.words == best.kind.words and is_full and other.covered_s > best.covered_s / 4
