"""Step times in the lines that a training job prints."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_COUNTER = r"(?<![a-z])(?:step|iter|iteration)\W{1,8}(?P<iteration>\d{1,12})(?![\d.])"
# Not data_time, total time or elapsed: those are not the length of a step.
_NAME = (
    r"(?<![a-z_/])(?<!data )(?<!total )(?:(?:step|iter|iteration|batch)[ "
    r"_-]?time|time|dt|took|duration)\W{1,4}"
)
BUILT_IN = (
    rf"{_COUNTER}.*time per iteration \(ms\): *(?P<milliseconds>{_NUMBER})",
    rf"{_COUNTER}.*?{_NAME}(?:(?P<milliseconds>{_NUMBER}) ?ms|(?P<seconds>{_NUMBER}) ?s(?:ec|econds)?)\b",
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
LONGEST_LINE = 2000
LONGEST_STEP_S = 86_400


@dataclass(frozen=True)
class StepTime:
    iteration: int | None
    seconds: float


class StepTimeParser:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._patterns = [
            *map(re.compile, patterns),
            *(re.compile(pattern, re.IGNORECASE) for pattern in BUILT_IN),
        ]

    def parse(self, line: str) -> StepTime | None:
        line = _COLOUR.sub("", line[:LONGEST_LINE])
        for pattern in self._patterns:
            if match := pattern.search(line):
                found = match.groupdict()
                try:
                    seconds = float(found.get("seconds") or float(found.get("milliseconds") or 0) / 1000)
                    iteration = int(found["iteration"]) if found.get("iteration") else None
                except ValueError:
                    return None
                return StepTime(iteration, seconds) if 0 < seconds < LONGEST_STEP_S else None
        return None
