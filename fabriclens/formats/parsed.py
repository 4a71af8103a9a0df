"""What a reader is given, and what it returns."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Any

from fabriclens.formats.counters import PortReading
from fabriclens.model.records import Record, Records

UNKNOWN_HOST = "unknown"
_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")


@dataclass(frozen=True)
class Origin:
    """What a file does not say of itself."""

    time: float
    """Stands in for a time that it lacks."""
    job: str = ""
    step: str = "0"
    host: str = UNKNOWN_HOST
    zone: tzinfo | None = None
    """Of times that name none. Default: this machine's."""
    file: str = ""
    """The file's name without its ending."""
    port: str | None = None
    gbps: float | None = None
    """Of the link on which packets were captured."""

    def device(self, own_name: str | None = None) -> str:
        """Whose report a file is: as the user says, as it says itself, or as it is named."""
        return self.host if self.host != UNKNOWN_HOST else own_name or self.file or UNKNOWN_HOST

    @property
    def in_step(self) -> dict[str, str]:
        return {"job": self.job, "step": self.step}


@dataclass
class Parsed:
    format: str
    records: Records = field(default_factory=lambda: defaultdict(list))
    """A fact may leave out `start` to mean "all along"."""
    details: dict[str, Any] = field(default_factory=dict)
    """What was read but fits no record, such as a counter's running total."""
    skipped: int = 0
    """Torn lines and odd rows."""
    notes: list[str] = field(default_factory=list)
    readings: list[PortReading] = field(default_factory=list)
    """Running totals. Two readings of a port, also from two files, give a sample."""
    is_dated: bool = True
    """False where the times of its steps are only laid out."""


@dataclass(frozen=True)
class Part:
    files: list[Path]
    parsed: Parsed


def observed_at(time: float, facts: list[Record]) -> list[Record]:
    return [row | {"observed": time} for row in facts]


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text


def plain_text(text: str) -> str:
    """A program's output as it wrote it, before a terminal, a web page or an editor had it."""
    lines = without_colour(text).replace("\r\n", "\n").replace("\r", "\n")
    return lines.replace("\N{NO-BREAK SPACE}", " ").replace("\0", "")


def leading_number(text: str | None) -> float | None:
    """A unit may follow it."""
    found = re.match(r"\s*(\d+(?:\.\d+)?)", text or "")
    return float(found[1]) if found else None


def whole_number(text: object) -> int | None:
    return int(str(text)) if re.fullmatch(r"[0-9]{1,18}", str(text)) else None
