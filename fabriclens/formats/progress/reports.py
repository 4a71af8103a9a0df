"""One line of a training log as a report of progress."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from fabriclens.formats.logs.lines import Line
from fabriclens.formats.progress import spellings
from fabriclens.formats.progress.fields import Field, clock_seconds, read_fields
from fabriclens.formats.progress.spellings import Role

MAX_LINE = 8000
Style = Literal["pattern", "steps", "bar", "epochs", "detail", "uncounted"]

_BAR = re.compile(
    r"(?<![\d.])(?P<done>\d{1,12})(?:/(?P<total>\d{1,12})|[a-z]+) "
    r"\[(?P<elapsed>\d+:\d\d(?::\d\d)?)(?:<[^,\]]*)?, *"
    r"(?:(?P<rate>\d+\.?\d*)|\?) ?(?P<unit>[\w ]+/[\w ]+)(?P<postfix>[^\]]*)\]?"
)
_BAR_OF_DATA = re.compile(r"(?i)examples|files?|B/|rows|docs|lines|shards?|ba\b|obj")
_WORTH_A_LOOK = re.compile(r"\d ?/ ?\d|step|it|epo|ep\b|batch|update|time|sec|data|/s|latency|loss")
_UP_TO_A_NUMBER = re.compile(r"\d+\.\d.*|\d")
_BAR_STEP, _BAR_TOTAL = Field(Role.STEP, ""), Field(Role.TOTAL, "")
_EPOCH, _EPOCHS = Field(Role.EPOCH, "epoch"), Field(Role.TOTAL, "epoch")
_BAR_CLOCK, _BAR_TIME = Field(Role.CLOCK, "bar", True), Field(Role.SMOOTHED_TIME, "bar", True)
_PATTERN_GROUPS = {
    "iteration": (Field(Role.STEP, "global"), 1),
    "seconds": (Field(Role.MEAN_TIME, "pattern", True), 1),
    "milliseconds": (Field(Role.MEAN_TIME, "pattern", True), 1e-3),
}
_DETAILS = (Role.CLOCK, Role.MEAN_TIME, Role.STEP_TIME, Role.DATA_TIME, Role.STEP_RATE, Role.WORK_RATE)


class LineKind(NamedTuple):
    """Reports of one kind make one series."""

    style: Style
    words: str = ""
    evaluates: bool = False
    total: float | None = None
    writer: str = ""


@dataclass(slots=True)
class Report:
    kind: LineKind
    position: int
    stamp: float | None
    values: dict[Field, float]
    trains: bool = False
    epoch_lines: int = 0
    """How many lines had told of a new epoch by then."""


class ReportParser:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]

    def parse(self, line: Line) -> Iterator[Report]:
        """Several, where other output is glued to the end of a bar."""
        for pattern in self._patterns:
            if match := pattern.search(line.plain[:MAX_LINE]):
                with suppress(ValueError):
                    found = {name: text for name, text in match.groupdict().items() if text}
                    values = {
                        field: float(found[name].replace(",", "")) * scale
                        for name, (field, scale) in _PATTERN_GROUPS.items()
                        if name in found
                    }
                    yield Report(LineKind("pattern"), line.position, line.stamp, values, trains=True)
                return
        text, start = line.undated[:MAX_LINE], 0
        for bar in _BAR.finditer(text) if " [" in text and "/" in text else ():
            if report := _bar(line, text[start : bar.start()], bar):
                yield report
            start = bar.end()
        if _WORTH_A_LOOK.search(text.lower(), start) and (report := _named(line, text[start:])):
            yield report


def _bar(line: Line, before: str, bar: re.Match[str]) -> Report | None:
    label = re.sub(r"\d+%\|.*", "", before)
    trains = bool(spellings.OF_TRAINING.search(label + bar["postfix"]))
    prepares = spellings.PREPARATION.search(label.replace("DataLoader", "")) or _BAR_OF_DATA.search(
        bar["unit"]
    )
    if not int(bar["done"]) or (prepares and "loss" not in (label + bar["postfix"]).lower()):
        return None
    named = read_fields(label)[1]
    values = {f: v for f, v in named.items() if v.is_integer() and (f.role is Role.EPOCH or f == _EPOCHS)}
    if _BAR_STEP in named and _BAR_TOTAL in named and not values:
        values = {_EPOCH: named[_BAR_STEP], _EPOCHS: named[_BAR_TOTAL]}
    values |= {_BAR_STEP: float(bar["done"]), _BAR_CLOCK: clock_seconds(bar["elapsed"])}
    total = float(bar["total"]) if bar["total"] else None
    if total:
        values[_BAR_TOTAL] = total
    if rate := float(bar["rate"] or 0):
        values[_BAR_TIME] = rate if bar["unit"].startswith("s/") else 1 / rate
    evaluates = bool(spellings.OF_EVALUATION.search(label)) and "train" not in label.lower()
    # A time after the bar is that of other output.
    stamp = line.stamp if line.undated is line.text or " | " in label else None
    return Report(LineKind("bar", "", evaluates, total, line.writer), line.position, stamp, values, trains)


@lru_cache(maxsize=1024)
def _other_work(heading: str, follower: str) -> tuple[bool, bool]:
    """Whether the words around a counter are of preparation, and of an evaluation. Paths do not count."""
    words = re.sub(r"\S*[/.]\w\S*", "", heading)
    return bool(spellings.PREPARATION.search(words)), bool(
        spellings.OF_EVALUATION.search(f"{words} {follower}")
    )


def _named(line: Line, text: str) -> Report | None:
    layout, values = read_fields(text)
    counter = layout.counter
    if not counter or (
        counter.role is Role.STEP and not values.get(counter, 0.0).is_integer() and not layout.trains
    ):
        roles = {field.role for field in values}
        if spellings.OF_EVALUATION.search(text):
            return None
        if any(field.role in _DETAILS and field.name for field in values):
            kind = LineKind("detail", " ".join(field.name for field in values), writer=line.writer)
            return Report(kind, line.position, line.stamp, values, layout.trains)
        if line.stamp and (layout.trains or Role.PART_TIME in roles):
            kind = LineKind("uncounted", _UP_TO_A_NUMBER.sub("", text)[-80:], writer=line.writer)
            return Report(kind, line.position, line.stamp, {}, trains=True)
        return None
    prepares, evaluates = _other_work(layout.heading, layout.follower)
    total = values.get(Field(Role.TOTAL, counter.name))
    if counter not in values or total == 0 or (prepares and not layout.trains):
        return None
    rank = next((value for field, value in values.items() if field.role is Role.RANK), "")
    kind = LineKind(
        "steps" if counter.role is Role.STEP else "epochs",
        f"{counter.name}: {layout.follower}",
        evaluates,
        total,
        f"{line.writer}{rank}",
    )
    return Report(kind, line.position, line.stamp, values, layout.trains)
