"""One line of a training log as a report of progress."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

LONGEST_LINE = 2000
LONGEST_STEP_S = 86_400
BAR = "progress bar"

_NUMBER = r"\d{1,12}(?:\.\d+)?(?:e[-+]?\d{1,2})?"
_SECONDS, _MILLISECONDS = f"(?P<seconds>{_NUMBER})", f"(?P<milliseconds>{_NUMBER})"
_ITERATION = r"(?P<iteration>\d{1,12})"
_COUNTER = rf"(?<![a-z])(?:step|iter|iteration)\W{{1,8}}{_ITERATION}(?![\d.])"
# Not data_time, total time or elapsed: those are not the length of a step.
_TIME = (
    r"(?<![a-z_/])(?<!data )(?<!total )(?<!elapsed )"
    r"(?:(?:step|iter|iteration|batch)[ _-]?time|time|dt|took|duration)\W{1,4}"
)
_OTHER_WORK = re.compile(r"checkpoint|saving|saved|loading|download|eval|valid|sanity|test", re.IGNORECASE)
_WORTH_A_LOOK = re.compile(r"step|iter|/it|it/s", re.IGNORECASE)


@dataclass(frozen=True)
class Style:
    name: str
    trust: float
    """Where a log holds several styles, the one with the most reports times this is used."""
    pattern: re.Pattern[str]
    loose: bool = False
    """It also matches the lines of other work."""


def _style(name: str, trust: float, pattern: str, *, loose: bool = False) -> Style:
    return Style(name, trust, re.compile(pattern, re.IGNORECASE), loose)


_BUILT_IN = (
    _style(
        "Megatron",
        1000,
        rf"iteration +{_ITERATION}/.*time per iteration (?:\(ms\): *{_MILLISECONDS}|\(s\): *{_SECONDS})",
    ),
    _style("NeMo", 1000, rf"global_step: {_ITERATION}\b.*train_step_timing in s: {_SECONDS}"),
    _style(
        "MLLOG",
        1000,
        rf'"time_ms": (?P<epoch_ms>\d{{13}}).*"train_step_time": {_SECONDS}(?:.*"step": \[?{_ITERATION})?',
    ),
    _style("DeepSpeed", 4, rf"global_step={_ITERATION},.*CurrSamplesPerSec=(?P<samples_per_s>{_NUMBER})"),
    _style(
        "torchtitan",
        4,
        rf"step: +{_ITERATION} +loss:.* [tw]ps: (?P<tokens_per_s>[\d,]{{1,15}}).*mfu: (?P<mfu>{_NUMBER})?",
    ),
    _style(
        "step and time",
        8,
        rf"{_COUNTER}.*?{_TIME}(?:{_MILLISECONDS} ?ms|{_SECONDS} ?s(?:ec|econds)?)\b",
        loose=True,
    ),
    _style(
        BAR,
        0.2,
        rf"{_ITERATION}/(?P<total>\d+) \[(?P<elapsed>[\d:]{{4,10}})<[\d:?]+, *"
        rf"(?:{_SECONDS}s/it|(?P<per_s>{_NUMBER})it/s)",
        loose=True,
    ),
    _style("step and loss", 1, rf"{_COUNTER}.*(?<![a-z])loss\b", loose=True),
)


@dataclass(frozen=True)
class Report:
    style: Style
    iteration: int | None
    seconds: float | None
    """Of one iteration; None where only the lines' times tell."""
    stamp: float | None
    total: int | None
    elapsed_s: float | None
    speeds: dict[str, float]


class ReportParser:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._own = [Style("configured pattern", 1e6, re.compile(pattern)) for pattern in patterns]

    def parse(self, line: str, stamp: float | None = None) -> Report | None:
        line = line[:LONGEST_LINE]
        for style in (*self._own, *(_BUILT_IN if _WORTH_A_LOOK.search(line) else ())):
            if match := style.pattern.search(line):
                # Not to the line's end: a training step may go on to report its latest val_loss.
                if style.loose and _OTHER_WORK.search(
                    re.sub(r"\S*(?:/|loss|acc)\S*", "", line[: match.end()])
                ):
                    return None
                return _report(style, {k: v for k, v in match.groupdict().items() if v}, stamp)
        return None


def _report(style: Style, found: dict[str, str], stamp: float | None) -> Report | None:
    try:
        numbers = {name: float(text.replace(",", "")) for name, text in found.items() if name in _NUMERIC}
        clock = reversed(found.get("elapsed", "").split(":")) if style.name == BAR else ()
        elapsed_s = sum(int(part) * 60**place for place, part in enumerate(clock))
        iteration, total = (int(found[name]) if name in found else None for name in ("iteration", "total"))
        seconds = numbers.pop("seconds", None)
        if "milliseconds" in numbers:
            seconds = round(numbers.pop("milliseconds") / 1000, 9)
        elif "per_s" in numbers:
            seconds = 1 / numbers.pop("per_s")
    except (ValueError, ZeroDivisionError):
        return None
    if (seconds is not None and not 0 < seconds < LONGEST_STEP_S) or not 0 <= (iteration or 0) < 2**62:
        return None
    stamp = numbers.pop("epoch_ms") / 1000 if "epoch_ms" in numbers else stamp
    return Report(style, iteration, seconds, stamp, total, elapsed_s or None, numbers)


_NUMERIC = frozenset({"seconds", "milliseconds", "per_s", "epoch_ms", "samples_per_s", "tokens_per_s", "mfu"})
