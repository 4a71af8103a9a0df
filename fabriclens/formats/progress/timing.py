"""How long the counted steps took, by clocks, durations and rates that are checked against each other."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from fabriclens.formats.progress.fields import Field
from fabriclens.formats.progress.spellings import OF_TOKENS, Role
from fabriclens.formats.progress.step_counters import Count, Counted

MAX_STEP_S = 86_400
# A bar that moves faster counts samples or lines.
MIN_STEP_S = 1e-3
# Nobody prints one in ten of such steps, so a bare time this long is of all since the last report.
LONG_STEP_S = 10
# A printed step this much longer than those around it does not speak for the steps that were not printed.
ODD_STEP = 1.25
# A line's only time, if it is the whole step's, is no wait for data.
MAX_DATA_SHARE = 0.98
# A stated time is the step's if it is this share of what the clock shows.
MIN_OF_CLOCK, MAX_OF_CLOCK = 0.75, 1.15
# A clock of whole seconds is read over this many of its ticks.
MIN_FALLS = 5
MIN_TICKS, TICKS_TO_COMPARE, MIN_BAR_TICKS = 5, 20, 10
# The longest steps are left out of a mean.
LEFT_OUT_SHARE = 0.1
# The year 2001. A clock that reads more gives Unix times.
UNIX_TIMES_FROM = 1e9
_BEST_FIRST = (
    Role.MEAN_TIME,
    Role.STEP_TIME,
    Role.TIME,
    Role.STEP_RATE,
    Role.CLOCK,
    Role.WORK_RATE,
    Role.SMOOTHED_TIME,
    Role.PART_TIME,
)
Column = list[float | None]


@dataclass(slots=True)
class Step:
    position: int
    iteration: int
    seconds: float
    """Of one iteration."""
    spent_s: float
    """Since the step before it, or since its attempt began."""
    stamp: float | None
    begins: bool
    new_epoch: bool
    data_s: float | None
    work: float | None
    total: int | None


@dataclass(frozen=True)
class Stated:
    """One reading of a field as the time of a step."""

    field: Field
    seconds: Column
    is_mean: bool
    scale: float = 1
    is_shared_out: bool = False
    """It is read as the time of all that the counter moved since the last report."""


@dataclass(frozen=True)
class Timing:
    steps: list[Step]
    clock: str | None
    duration: str | None
    """The names of the fields that were used."""
    dated: bool
    counts_samples: bool = False


def time_steps(count: Count, settings: Mapping[str, str], *, sampled: bool) -> Timing:
    """`sampled` says that reports were left out between these."""
    rows = count.rows
    seen = Counter(field for row in rows for field in row.report.values)
    columns = {f: [row.report.values.get(f) for row in rows] for f, n in seen.items() if 2 * n >= len(rows)}
    countdowns = [columns.pop(f) for f in list(columns) if _counts_down(f, columns[f], rows)]
    clocks = {field: values for field, values in columns.items() if _adds_up(field, values, rows)}
    others = {f: values for f, values in columns.items() if f not in clocks and not _counts(f, values, rows)}
    work = _work(others, rows)
    candidates = sorted(
        _candidates(others, count, work, settings), key=lambda c: _BEST_FIRST.index(c.field.role)
    )
    name, readings, dated = _clock(rows, clocks, candidates)
    gaps, tick = _gaps(rows, readings, dated), _tick(readings)
    if name == "bar" and candidates and max(_known(readings or ())) < MIN_BAR_TICKS:
        # Of a bar that is over in a few seconds, the rate tells more than the clock.
        gaps, readings = [None] * len(rows), None
    stated = _choose(candidates, rows, gaps, tick)
    if stated and dated and _arrive_in_bursts(stated, rows, gaps, tick):
        gaps, dated = [None] * len(rows), False
    data = _data_times(others, stated or next(iter(candidates), None), gaps, rows)
    rate = next((values for field, values in others.items() if field.role is Role.WORK_RATE), None)
    steps: list[Step] = []
    for row, at, seconds, spent, new_epoch in _timed(count, gaps, tick, stated, sampled):
        own_work = work[at] if work else rate[at] * seconds if rate and rate[at] else None  # type: ignore[operator]
        begins = not steps or row.iteration <= steps[-1].iteration
        if begins and not dated and readings and name == "bar" and not row.new_epoch:
            spent = readings[at] or spent
        stamp = readings[at] if dated and readings else None
        steps.append(
            Step(
                row.report.position,
                row.iteration,
                seconds,
                spent,
                stamp,
                begins,
                new_epoch,
                data[at],
                own_work,
                row.total,
            )
        )
    if steps and median(step.seconds for step in steps) < MIN_STEP_S:
        steps = []
    if not steps and countdowns:
        return Timing(_by_countdown(rows, countdowns[0]), "time to go", None, False)
    # The clock shows one step between reports, and nobody reports every 768 steps.
    one_step = bool(stated and stated.is_shared_out and stated.field.role is Role.STEP_TIME)
    counts_samples = one_step and count.stride % 8 == 0 and count.stride % 10 != 0
    return Timing(steps, name, (stated.field.name or "time") if stated else None, dated, counts_samples)


def _known(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _counts(field: Field, values: Column, rows: Sequence[Counted]) -> bool:
    """Composer's "time/batch" is the count itself."""
    return "batch" in field.name and any(values == [row.count - less for row in rows] for less in (0, 1))


def _falls(values: Column, rows: Sequence[Counted]) -> list[tuple[float, int]]:
    """From each row to the next of its epoch: by how much, and in how many steps."""
    pairs = zip(itertools.pairwise(values), rows[1:], strict=True)
    return [
        (a - b, row.advanced)
        for (a, b), row in pairs
        if a is not None and b is not None and row.advanced and not row.new_epoch
    ]


def _counts_down(field: Field, values: Column, rows: Sequence[Counted]) -> bool:
    if field.role is not Role.CLOCK:
        return field.role is Role.REMAINING_TIME
    moves = Counter((fall > 0) - (fall < 0) for fall, _ in _falls(values, rows))
    return moves[1] > MIN_FALLS and moves[1] > 4 * moves[-1] and 3 * min(_known(values)) < max(_known(values))


def _by_countdown(rows: Sequence[Counted], values: Column) -> list[Step]:
    """The first estimates are wild."""
    falls, last = _falls(values, rows), rows[-1]
    later = falls[len(falls) // 4 :]
    seconds = sum(fall for fall, _ in later) / (sum(steps for _, steps in later) or 1)
    if len(later) < MIN_FALLS or not MIN_STEP_S < seconds < MAX_STEP_S:
        return []
    spent_s = seconds * last.iteration
    return [
        Step(
            last.report.position, last.iteration, seconds, spent_s, None, True, False, None, None, last.total
        )
    ]


def _adds_up(field: Field, values: Column, rows: Sequence[Counted]) -> bool:
    if field.role not in (Role.CLOCK, Role.TIME) or field.name == "bar":
        return field.name == "bar" and field.role is Role.CLOCK
    pairs = [(a, b) for (a, b), row in zip(itertools.pairwise(values), rows[1:], strict=True) if row.advanced]
    moves = Counter((b > a) - (b < a) for a, b in pairs if a is not None and b is not None)
    known = _known(values)
    if field.role is Role.CLOCK and len(known) < 4:
        return not moves[-1] and (field.name != "took" or bool(moves[1]))
    # With one report an epoch, a clock that begins anew with each is a duration.
    wraps = sum(row.new_epoch and not before.new_epoch for before, row in itertools.pairwise(rows))
    # A step's own time may creep up too, but not in step with the count.
    grows = field.role is Role.CLOCK or max(known) > 2.5 * min(known) or min(known) > UNIX_TIMES_FROM
    return grows and moves[1] >= (2 if len(known) == 3 else 3) and moves[-1] <= wraps + 0.1 * moves[1]


def _work(columns: dict[Field, Column], rows: Sequence[Counted]) -> Column | None:
    """Samples or tokens in a step, where the lines state them."""
    for field, totals in columns.items():
        if field.role is Role.CONSUMED and len(rows) > 2:
            amounts: Column = [
                (b - a) / row.advanced if a is not None and b is not None and b > a and row.advanced else None
                for (a, b), row in zip(itertools.pairwise([None, *totals]), rows, strict=True)
            ]
            if len(_known(amounts)) >= 0.9 * (len(rows) - 1):
                return amounts
    return next((values for field, values in columns.items() if field.role is Role.BATCH), None)


def _candidates(
    columns: dict[Field, Column], count: Count, work: Column | None, settings: Mapping[str, str]
) -> Iterator[Stated]:
    """Of one field's readings, the likeliest comes first."""
    strides = [row.advanced or count.stride for row in count.rows]
    for field, values in columns.items():
        if field.role is Role.STEP_RATE:
            yield Stated(field, [1 / value if value else None for value in values], True)
        elif field.role is Role.WORK_RATE:
            size = settings.get("tokens per step" if OF_TOKENS.search(field.name) else "global batch size")
            amounts = work or [float(size) if size else None] * len(values)
            yield Stated(
                field, [w / v if w and v else None for w, v in zip(amounts, values, strict=True)], True
            )
        elif field.role in _BEST_FIRST:
            # A trainer that times a step's wait for data times the step too.
            is_bare = field.role is Role.TIME and all(other.role is not Role.DATA_TIME for other in columns)
            for scale in (1,) if field.has_unit else (1, 1e-3):
                each = [value and value * scale for value in values]
                shared = [value and value / stride for value, stride in zip(each, strides, strict=True)]
                own = Stated(field, each, field.role in (Role.MEAN_TIME, Role.SMOOTHED_TIME), scale)
                whole = Stated(field, shared, True, scale, is_shared_out=True)
                is_long = is_bare and count.stride >= 10 and median(_known(each)) > LONG_STEP_S
                yield from (whole, own) if field.role is Role.CLOCK or is_long else (own, whole)


def _clock(
    rows: Sequence[Counted], clocks: dict[Field, Column], candidates: Sequence[Stated]
) -> tuple[str | None, Column | None, bool]:
    """Its name, its readings in seconds, and whether those are Unix times."""
    stamps = [row.report.stamp for row in rows]
    if len(known := _known(stamps)) >= 0.8 * len(rows) and (len(known) == 1 or max(known) > min(known)):
        return "time stamps", stamps, True
    for field, values in sorted(clocks.items(), key=lambda item: -max(_known(item[1]))):
        if (least := min(_known(values))) > UNIX_TIMES_FROM:
            scale = 1000 ** round(math.log(least / UNIX_TIMES_FROM, 1000))
            return field.name, [value and value / scale for value in values], True
        readings = [
            [v and v * scale for v in values] for scale in ((1,) if field.has_unit else (1, 1e-3, 60))
        ]
        confirmed = (r for r in readings if _agreeing(candidates, rows, _gaps(rows, r, False), _tick(r)))
        return field.name or "clock", next(confirmed, readings[0]), False
    return None, None, False


def _tick(readings: Column | None) -> float:
    """The clock's resolution in seconds; 0 for a fine one."""
    known = _known(readings or ())[:500]
    ticks = (tick for tick in (360, 60, 36, 6, 1, 0.6, 0.1) if len(known) > (5 if tick > 1 else 0))
    return next(
        (t for t in ticks if all(abs(v / t - round(v / t)) < 1e-4 for v in known) and _met(known, t)), 0
    )


def _met(readings: Sequence[float], tick: float) -> bool:
    """Steps that are all a whole minute long do not make a clock coarse."""
    return tick <= 1 or len({round(b - a, 3) for a, b in itertools.pairwise(readings)}) > 1


def _gaps(rows: Sequence[Counted], readings: Column | None, dated: bool) -> Column:
    """The time since the row before; None where the clock began anew or was not read."""
    gaps: Column = [None] * len(rows)
    for index, (a, b) in enumerate(itertools.pairwise(readings or ()), start=1):
        anew = rows[index].new_epoch and not dated and rows[index].report.kind.style == "bar"
        if rows[index].advanced and a is not None and b is not None and b >= a and not anew:
            gaps[index] = round(b - a, 6)
    return gaps


def _share_of_clock(stated: Stated, rows: Sequence[Counted], gaps: Column, tick: float) -> float | None:
    shares, said, shown = [], 0.0, 0.0
    for row, seconds, gap in zip(rows, stated.seconds, gaps, strict=True):
        if seconds and gap is not None and row.advanced and not row.new_epoch:
            said, shown = said + seconds * row.advanced, shown + gap
            if shown > TICKS_TO_COMPARE * tick:
                shares.append(said / shown)
                said = shown = 0
    return median(shares) if shares else said / shown if shown else None


def _agreeing(
    candidates: Sequence[Stated], rows: Sequence[Counted], gaps: Column, tick: float
) -> Stated | None:
    shares = ((stated, _share_of_clock(stated, rows, gaps, tick)) for stated in candidates)
    return next((stated for stated, share in shares if share and MIN_OF_CLOCK <= share <= MAX_OF_CLOCK), None)


def _choose(
    candidates: Sequence[Stated], rows: Sequence[Counted], gaps: Column, tick: float
) -> Stated | None:
    unchecked = [c for c in candidates if c.field.role is not Role.PART_TIME and any(c.seconds)]
    if sum(_known(gaps)) <= 2 * tick or len(_known(gaps)) < 2:
        # With no clock, two fields that agree settle what each of them means.
        confirmed = [
            (one, other)
            for one, other in itertools.permutations(unchecked, 2)
            if other.field.role in (Role.STEP_RATE, Role.WORK_RATE) and one.field != other.field
            if MIN_OF_CLOCK
            <= median(filter(None, one.seconds)) / median(filter(None, other.seconds))
            <= MAX_OF_CLOCK
        ]
        # Launches that log at different intervals fit two readings of one field, but only one throughout.
        own = [pair for pair in confirmed if pair[0].field == confirmed[0][0].field]
        return max(own, key=lambda pair: _rows_alike(*pair))[0] if own else next(iter(unchecked), None)
    if agreeing := _agreeing(candidates, rows, gaps, tick):
        return agreeing
    return next((c for c in unchecked[:1] if _arrive_in_bursts(c, rows, gaps, tick)), None)


def _rows_alike(one: Stated, other: Stated) -> int:
    pairs = zip(one.seconds, other.seconds, strict=True)
    return sum(MIN_OF_CLOCK <= a / b <= MAX_OF_CLOCK for a, b in pairs if a and b)


def _arrive_in_bursts(stated: Stated, rows: Sequence[Counted], gaps: Column, tick: float) -> bool:
    """Buffered lines are dated when they are flushed, and not when they were printed."""
    pairs = [
        (s * r.advanced, g)
        for r, s, g in zip(rows, stated.seconds, gaps, strict=True)
        if s and r.advanced and g is not None
    ]
    early = sum(gap + tick < said / 4 for said, gap in pairs)
    return early > 0.3 * len(pairs) and sum(gap for _, gap in pairs) > sum(said for said, _ in pairs) / 2


def _trimmed_mean(values: Sequence[float]) -> float:
    """A loader may keep every fourth step waiting, which a median would miss."""
    return fmean(sorted(values)[: math.ceil(len(values) * (1 - LEFT_OUT_SHARE))]) or max(values)


def _data_times(
    columns: dict[Field, Column], stated: Stated | None, gaps: Column, rows: Sequence[Counted]
) -> Column:
    """A trainer may time its batches and count something else, so they are scaled as its own step time is."""
    by_clock = [gap / row.advanced for gap, row in zip(gaps, rows, strict=True) if gap and row.advanced]
    own = (
        _known(stated.seconds) if stated and stated.field.role not in (Role.PART_TIME, Role.WORK_RATE) else []
    )
    usual = median(own or by_clock or [0])
    shrink = min(1, _trimmed_mean(by_clock) / _trimmed_mean(own)) if by_clock and any(own) else 1
    for field, values in columns.items():
        if field.role is Role.DATA_TIME:
            for scale in (
                (1,)
                if field.has_unit
                else (stated.scale if stated else 1, 1e-3)[: 1 + (median(_known(values)) > usual)]
            ):
                if median(_known(values)) * scale <= usual * (1 if own else MAX_DATA_SHARE):
                    factor = scale * (shrink if shrink < MIN_OF_CLOCK else 1)
                    return [value and round(value * factor, 9) for value in values]
    return [None] * len(rows)


def _timed(
    count: Count, gaps: Column, tick: float, stated: Stated | None, sampled: bool
) -> Iterator[tuple[Counted, int, float, float, bool]]:
    """Each timed row, its index, one step's time, the time since the last, and whether an epoch ended."""
    rows = count.rows
    exact = bool(stated and stated.field.role is not Role.SMOOTHED_TIME)
    said = stated.seconds if stated else [None] * len(rows)
    by_clock = [
        (gap, row.advanced) for gap, row in zip(gaps, rows, strict=True) if gap is not None and row.advanced
    ]
    recent_s = sum(gap for gap, _ in by_clock[:50]) / max(1, sum(steps for _, steps in by_clock[:50]))
    clocked = sum(steps for _, steps in by_clock)
    steps, spent, new_epoch = 0, 0.0, False
    for at, (row, gap, seconds) in enumerate(zip(rows, gaps, said, strict=True)):
        if not row.advanced:
            steps, spent, new_epoch = 0, 0.0, False
        advanced = row.advanced or 1
        if gap is None and seconds and stated:
            # One step in ten may be printed, and that one may hold an evaluation.
            typical = median(filter(None, said[max(0, at - 2) : at + 3]))
            if row.advanced and recent_s and not exact and clocked >= row.advanced:
                seconds = typical = recent_s
            gap = seconds + (advanced - 1) * (
                typical if seconds > ODD_STEP * typical and (sampled or not stated.is_mean) else seconds
            )
        elif gap is None and row.advanced and recent_s:
            gap = advanced * recent_s
        if gap is None:
            continue
        steps, spent, new_epoch = steps + advanced, spent + gap, new_epoch or row.new_epoch
        if not (exact and seconds) and gaps[at] is not None:
            goes_on = at + 1 < len(rows) and rows[at + 1].advanced and rows[at + 1].total == row.total
            if spent < MIN_TICKS * tick and goes_on:
                continue
            seconds = spent / steps
            recent_s += (spent / steps - recent_s) * 0.2 * (spent / steps < 3 * recent_s)
        seconds = seconds or spent / steps
        if 0 < seconds < MAX_STEP_S * 30:
            yield row, at, round(seconds, 9), spent, new_epoch
            steps, spent, new_epoch = 0, 0.0, False
