"""All the reports of one log, and what it says that the job did between them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from fabriclens.formats.logs.lines import Line
from fabriclens.formats.parsed import Origin
from fabriclens.formats.progress import spellings
from fabriclens.formats.progress.reports import LineKind, Report, ReportParser
from fabriclens.formats.progress.spellings import Role
from fabriclens.formats.progress.step_series import StepSeries, best_account
from fabriclens.formats.progress.timing import UNIX_TIMES_FROM, Step
from fabriclens.model.messages import Milestone
from fabriclens.model.records import Record

MAX_SERIES, MAX_WRITERS = 512, 4
# A step's timers may follow it on lines of their own.
DETAILS_WITHIN_LINES = 40
# What a growing log keeps of each series, to check its fields against each other.
KEPT_REPORTS = 40
KEPT_BARS, SLOW_BAR_S = 2000, 10
# A word that comes with most steps says nothing about any one of them.
MAX_MARKED = 0.85
_NO_DIGITS = str.maketrans("", "", "0123456789")
_MILESTONES = (Milestone.START, Milestone.FINISH, Milestone.RESHAPE)


class Timeline:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._parser = ReportParser(patterns)
        self._series: dict[LineKind, list[Report]] = {}
        self._writers: Counter[LineKind] = Counter()
        self._bars_drawn: set[object] = set()
        self._latest: Report | None = None
        self._latest_bar: Report | None = None
        self._epoch: object = None
        self._epoch_lines = 0
        self._activities: list[tuple[int, str, LineKind | None]] = []
        self._told: tuple[int, int, float] | None = None
        """The position, number and time of the last step that `news` gave."""
        self.breaks: list[int] = []
        """The positions of lines that tell of a death or a start."""
        self.settings: dict[str, str] = {}
        """With the size of a step, a rate gives its time."""
        self.sampled = self.has_trained = False

    def feed(self, line: Line) -> str | None:
        """Returns the milestone that the line tells of, if any."""
        kind = None
        for report in self._parser.parse(line):
            self._add(report)
            kind = report.kind
        text = line.undated[:400]
        if (bar := self._latest_bar) and line.position - bar.position <= 2 and "{'loss':" in text:
            # Hugging Face's bar has no label, and these lines no count.
            bar.trains = True
        if kind and kind.style == "bar" and not kind.evaluates:
            # A bar goes on showing the last evaluation's loss.
            text = text.rpartition("]")[2]
        said = _activities(text.translate(_NO_DIGITS))
        self._activities += [(line.position, name, kind) for name in said if name not in _MILESTONES]
        if "start" in said:
            self.breaks.append(line.position)
        return next((name for name in said if name in _MILESTONES), None)

    def _add(self, report: Report) -> None:
        kind, latest = report.kind, self._latest
        if kind.style == "detail" and latest and _count_by_clock(report, latest):
            kind = report.kind = latest.kind
        elif kind.style == "detail" and latest and report.position - latest.position <= DETAILS_WITHIN_LINES:
            latest.values = report.values | latest.values
            return
        elif kind.style == "epochs":
            epoch = next(value for f, value in report.values.items() if f.role is Role.EPOCH)
            self._epoch_lines += epoch != self._epoch
            self._epoch = epoch
        if (
            kind.style in ("steps", "pattern")
            and not kind.evaluates
            and (report.trains or report.stamp or kind.total)
        ):
            self._latest = report
        if kind.style == "bar":
            self._latest_bar = report
        report.epoch_lines = self._epoch_lines
        self.has_trained |= report.trains and kind.style in ("steps", "bar") and kind in self._series
        if kind.style == "bar" and self._is_drawn_again(report):
            return
        if kind not in self._series:
            if self._writers[anyone := kind._replace(writer="")] >= MAX_WRITERS:
                return
            self._writers[anyone] += 1
            if len(self._series) >= MAX_SERIES:
                rarest = sorted(self._series, key=lambda known: len(self._series[known]))[: MAX_SERIES // 2]
                for known in rarest:
                    del self._series[known]
                self._writers = Counter(known._replace(writer="") for known in self._series)
        self._series.setdefault(kind, []).append(report)

    def _is_drawn_again(self, bar: Report) -> bool:
        """Each rank's copy may come in one piece, and pass for an epoch. Slow epochs differ by a second."""
        timed = {field.role: value for field, value in bar.values.items()}
        if timed.pop(Role.SMOOTHED_TIME, 0) < SLOW_BAR_S:
            return False
        if len(self._bars_drawn) > KEPT_BARS:
            self._bars_drawn.clear()
        drawn = (bar.kind, bar.epoch_lines, *timed.values())
        known = drawn in self._bars_drawn
        self._bars_drawn.add(drawn)
        return known

    def account(self) -> StepSeries | None:
        return best_account(self._series, self.breaks, self.settings, sampled=self.sampled)

    def other_work(self, account: StepSeries) -> list[str | None]:
        """What the log says happened before each step, and after the last."""
        positions = [step.position for step in account.timing.steps]
        marked: dict[tuple[str, bool], set[int]] = defaultdict(set)
        for position, name, kind in self._activities:
            marked[name, kind in account.kinds].add(bisect_left(positions, position))
        names: list[set[str]] = [set() for _ in range(len(positions) + 1)]
        for (name, _), indexes in marked.items():
            for index in indexes if len(indexes) <= max(3, MAX_MARKED * len(positions)) else ():
                names[index].add(name)
        bars = (
            r
            for kind, own in self._series.items()
            if kind.style == "bar" and kind not in account.kinds
            for r in own
        )
        barred = Counter(bisect_left(positions, report.position) for report in bars)
        if len(barred) > max(3, MAX_MARKED * len(positions)):
            barred.clear()
        epochs = [*(step.new_epoch for step in account.timing.steps), False]
        return [
            "_and_".join(sorted(said, reverse=True))
            or ("new_epoch" if new_epoch else "another_bar" if barred[index] else None)
            for index, (said, new_epoch) in enumerate(zip(names, epochs, strict=True))
        ]

    def news(self, origin: Origin) -> list[Record]:
        """Of a growing file, last written at the origin's time. The lines' own zone need not be known."""
        position, number, time = self._told or (0, 0, 0.0)
        if all(reports[-1].position <= position for reports in self._series.values()):
            self._activities = self._activities[-KEPT_REPORTS:]
            return []
        account = self.account()
        told = list(zip(account.timing.steps, self.other_work(account), strict=False)) if account else []
        # Epochs are counted from the reports that are kept.
        shift = next((number - step.iteration for step, _ in told if step.position == position), 0)
        steps = [(step, other) for step, other in told if step.position > position]
        for reports in self._series.values():
            del reports[:-KEPT_REPORTS]
        del self._activities[:-KEPT_REPORTS], self.breaks[:-KEPT_REPORTS]
        if not account or not steps:
            return []
        # Times that add up to more than has passed are squeezed, so that none lands before the last.
        left = sum(step.spent_s for step, _ in steps)
        scale, rows = min(1, max(origin.time - time, 1e-3) / (left or 1)), []
        for step, other in steps:
            left, shift = left - step.spent_s, 0 if step.begins else shift
            step.iteration += shift
            rows.append(iteration_row(account, step, origin.time - max(0, left) * scale, other, origin))
        self._told = (steps[-1][0].position, steps[-1][0].iteration, origin.time)
        return rows


@lru_cache(maxsize=4096)
def _activities(text: str) -> tuple[str, ...]:
    lower = text.lower()
    return tuple(
        name
        for name, (hints, pattern) in spellings.ACTIVITIES.items()
        if any(map(lower.__contains__, hints)) and pattern.search(text)
    )


def _count_by_clock(report: Report, last: Report) -> bool:
    """A line like the last that lacks only the step's number: its clock and its step time give that."""
    missing = [field for field in last.values if field not in report.values]
    values = {field.role: (last.values.get(field, value), value) for field, value in report.values.items()}
    then, now = values.get(Role.TIME, (0, 0))
    seconds = values.get(Role.STEP_TIME, (0, 0))[1]
    if [field.role for field in missing] != [Role.STEP] or not (UNIX_TIMES_FROM < then < now and seconds):
        return False
    report.values[missing[0]] = last.values[missing[0]] + max(1, (now - then) // seconds)
    report.trains = last.trains
    return True


def iteration_row(
    account: StepSeries, step: Step, end: float, other_work: str | None, origin: Origin
) -> Record:
    row: Record = {"ts": max(0, round(end, 6)), **origin.in_step, "duration_s": step.seconds}
    known: Record = {"data_s": step.data_s, "work": step.work, "other_work": other_work}
    return (
        row
        | {"iteration": step.iteration if account.count.counter else None}
        | {name: value for name, value in known.items() if value is not None}
    )
