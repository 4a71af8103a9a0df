"""Which field counts the steps, and what it means when that count falls: an epoch, a rank or a restart."""

import itertools
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from fabriclens.formats.progress import spellings
from fabriclens.formats.progress.fields import UNKNOWN_NAME, Field
from fabriclens.formats.progress.reports import Report
from fabriclens.formats.progress.spellings import Role

# A count that falls by more reports than this was restarted; less is another rank repeating it.
RESTART_AFTER = 20
# No job is back at work sooner.
QUICKEST_RESTART_S = 20
MAX_COUNT = 2**53
MIN_BATCH = 8
# The last report of an epoch may come this long before its end.
EPOCH_SLACK_REPORTS, EPOCH_SLACK_SHARE = 2, 0.05


@dataclass(slots=True)
class Counted:
    report: Report
    count: int
    iteration: int
    """It goes on through the epochs."""
    advanced: int | None
    """Since the report before; None at the start of an attempt."""
    new_epoch: bool = False
    total: int | None = None
    """The iteration at which the training ends."""


@dataclass(frozen=True)
class Count:
    rows: list[Counted]
    counter: Field | None
    stride: int


def count_steps(reports: Sequence[Report], breaks: Sequence[int], batch: int | None = None) -> Count:
    """`breaks` are the positions, in order, of lines that tell of a death or a start.

    `batch` is by how much one step moves a counter that counts samples.
    """
    fields = Counter(field for report in reports for field in report.values)
    counter = _best_counter(reports, [f for f, times in fields.items() if 2 * times > len(reports)])
    if not counter:
        return Count([Counted(r, n, n, 1 if n else None) for n, r in enumerate(reports)], None, 1)
    reports = [r for r in reports if r.values.get(counter, MAX_COUNT) < MAX_COUNT]
    if not reports:
        return Count([], None, 1)
    if batch := batch or _batch([int(report.values[counter]) for report in reports]):
        reports = [_in_steps(report, counter, batch) for report in reports]
    counts = [int(report.values[counter]) for report in reports]
    stride = _stride(counts)
    totals = [report.values.get(Field(Role.TOTAL, counter.name)) for report in reports]
    epochs = _epochs(reports, counter, counts)
    from_zero = min(counts) == 0
    length = _epoch_length(max(counts), from_zero, totals[-1], stride)
    # A console that overwrites its bars keeps only each one's last state.
    only_ends = sum(count == total for count, total in zip(counts, totals, strict=True)) > 0.8 * len(counts)
    offsets = {0: 0}
    rows: list[Counted] = []
    stamps = [report.stamp for report in reports if report.stamp]
    usual_wait = median([b - a for a, b in itertools.pairwise(stamps) if b > a] or [0])
    offset = 0
    for index, (report, count) in enumerate(zip(reports, counts, strict=True)):
        last = rows[-1] if rows else None
        broken = bool(last) and _between(breaks, reports[index - 1].position, report.position)
        ahead = counts[index + 1 : index + 4]
        passed = epochs[index] - epochs[index - 1] if epochs and index else 0
        if epochs and (not last or broken or passed < 0):
            offset = offsets.setdefault(
                epochs[index], max(0, offset + (passed if last else epochs[0]) * length)
            )
        elif epochs and passed and (count <= counts[index - 1] or passed > 1):
            # Epochs differ in length, and so do the runs of one file.
            length = _epoch_length(counts[index - 1], from_zero, totals[-1], stride)
            offset = offsets[epochs[index]] = offset + passed * length
        elif last and not broken and _wraps(last, report, counter, length, stride, only_ends=only_ends):
            offset += length
        iteration = max(0, offset + count)
        if not last or iteration > last.iteration:
            advanced = iteration - last.iteration if last else None
            rows.append(Counted(report, count, iteration, advanced, last is not None and count <= last.count))
        elif _restarts(last, report, iteration, stride, broken, ahead, usual_wait):
            offset = offset if epochs else 0
            rows.append(Counted(report, count, max(0, offset + count), None))
        elif iteration == last.iteration:
            last.report.values = report.values | last.report.values
    in_epochs = bool(epochs) or any(row.new_epoch for row in rows)
    for row in rows:
        row.total = _total(row.report, counter, length if in_epochs else None)
    for row, following in itertools.pairwise(rows):
        if _gets_more_epochs(row.report, following.report):
            row.total = row.iteration
    return Count(rows, counter, stride)


def _gets_more_epochs(last: Report, following: Report) -> bool:
    """A training that has done all of its epochs is taken up again."""
    for field, epoch in last.values.items():
        if field.role is Role.EPOCH and (planned := last.values.get(total := Field(Role.TOTAL, field.name))):
            return following.values.get(total, planned) != planned <= epoch + 1
    return False


def _stride(counts: Sequence[int]) -> int:
    return round(median([b - a for a, b in itertools.pairwise(counts) if b > a] or [1]))


def _batch(counts: Sequence[int]) -> int | None:
    """Where 16, 1616, 3216 are the samples after steps 1, 101 and 201."""
    stride = _stride(counts)
    batch, times = next(iter(Counter(count % stride for count in counts).most_common(1)), (0, 0))
    fits = batch >= MIN_BATCH and batch % 2 == 0 and stride % (10 * batch) == 0
    return batch if fits and times > max(2, 0.7 * len(counts)) else None


def _in_steps(report: Report, counter: Field, batch: int) -> Report:
    counted = (counter, Field(Role.TOTAL, counter.name))
    values = {f: float(math.ceil(v / batch)) if f in counted else v for f, v in report.values.items()}
    return replace(report, values=values, kind=report.kind._replace(total=values.get(counted[1])))


def _total(report: Report, counter: Field, epoch_length: int | None) -> int | None:
    totals = {f.name: min(int(value), 1 << 40) for f, value in report.values.items() if f.role is Role.TOTAL}
    epochs = next(
        (totals.get(f.name, 0) for f in report.values if f.role is Role.EPOCH and f != counter), None
    )
    if epoch_length or (epochs is not None and spellings.MINOR_COUNTER.search(counter.name)):
        return (epochs or 0) * (epoch_length or totals.get(counter.name, 0)) or None
    return totals.get(counter.name) or next(
        (v for name, v in totals.items() if name.startswith(("total", "max"))), None
    )


def _between(positions: Sequence[int], first: int, last: int) -> bool:
    at = bisect_left(positions, first)
    return at < len(positions) and positions[at] <= last


def _best_counter(reports: Sequence[Report], fields: Sequence[Field]) -> Field | None:
    epochs = {value for report in reports for f, value in report.values.items() if f.role is Role.EPOCH}
    in_epochs = reports[-1].epoch_lines > 1 or len(epochs) > 1

    def merit(field: Field) -> tuple[bool, bool, bool, bool, int]:
        values = [report.values[field] for report in reports if field in report.values]
        moves = Counter((b > a) - (b < a) for a, b in itertools.pairwise(values))
        # The last bar may be cut short.
        ends = all(report.values.get(field) == report.kind.total for report in reports[:-1][:20])
        return (
            moves[1] > moves[-1] or (ends and field.role is Role.STEP and in_epochs),
            field.role is Role.STEP,
            bool(spellings.GLOBAL_COUNTER.search(field.name)),
            not spellings.MINOR_COUNTER.search(field.name),
            -moves[-1],
        )

    whole = [
        field
        for field in fields
        if field.role in (Role.STEP, Role.EPOCH)
        and all(report.values.get(field, 0.0).is_integer() for report in reports)
    ]
    best = max(whole, key=merit, default=None)
    # A name that is in no table counts steps only if its number says so.
    return best if best and (merit(best)[0] or not best.name.startswith(UNKNOWN_NAME)) else None


def _epochs(reports: Sequence[Report], counter: Field, counts: Sequence[int]) -> list[int] | None:
    """Each report's epoch, from 0; None unless the count begins anew with each."""
    field = next((f for f in reports[-1].values if f.role is Role.EPOCH and f != counter), None)
    if not field or not all(report.values.get(field, 0.5).is_integer() for report in reports):
        return None
    epochs = [min(int(report.values[field]), 1 << 20) for report in reports]
    fell = [counts[i + 1] <= counts[i] for i in range(len(counts) - 1) if epochs[i + 1] > epochs[i]]
    first = min(1, *epochs)
    return [epoch - first for epoch in epochs] if 2 * sum(fell) > len(fell) else None


def _epoch_length(highest: int, from_zero: bool, total: float | None, stride: int) -> int:
    if total and highest >= total - max(EPOCH_SLACK_REPORTS * stride, EPOCH_SLACK_SHARE * total):
        return max(int(total), highest + from_zero)
    return highest + from_zero * max(1, stride // 2)


def _wraps(
    last: Counted, report: Report, counter: Field, length: int, stride: int, *, only_ends: bool
) -> bool:
    """An epoch is over, in a line that does not count them."""
    count, reached = report.values[counter], last.report.values[counter]
    announced = report.epoch_lines > last.report.epoch_lines
    if counter.role is Role.EPOCH or count > reached or (count > length / 2 and not announced):
        return False
    at_end = reached >= length - max(EPOCH_SLACK_REPORTS * stride, EPOCH_SLACK_SHARE * length)
    if count == reached:
        return announced and count == report.kind.total and (only_ends or report.kind.style != "bar")
    whole = not report.kind.total or length >= report.kind.total
    of_an_epoch = spellings.MINOR_COUNTER.search(counter.name) or any(
        f.role is Role.EPOCH for f in report.values
    )
    return at_end and (announced or (whole and bool(of_an_epoch)))


def _restarts(
    last: Counted,
    report: Report,
    iteration: int,
    stride: int,
    broken: bool,
    ahead: Sequence[int],
    usual_wait: float,
) -> bool:
    fall, highest = last.iteration - iteration, last.count
    waited = report.stamp - last.report.stamp if report.stamp and last.report.stamp else None
    # A torn line, or a rank that lags: the old count goes on right after it.
    if fall > 3 * stride and any(highest < count <= highest + 2 * stride for count in ahead):
        return False
    if broken and fall:
        return True
    if not fall or (waited is not None and waited < 0):
        return False
    clocks = (f for f in report.values if f.role is Role.CLOCK and f.name != "bar")
    if fall > 3 * stride and any(report.values[f] < last.report.values.get(f, 0) / 10 for f in clocks):
        return True
    from_the_top = iteration <= stride < fall
    if waited is not None:
        # A line that comes sooner than the next was due is another job's, in the same file.
        return from_the_top or (fall > stride and waited > usual_wait + QUICKEST_RESTART_S)
    return from_the_top or (fall > RESTART_AFTER * stride and report.position - last.report.position > 1)
