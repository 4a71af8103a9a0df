"""Series, from the text of a scrape or from a reply of Prometheus's API."""

import re
from collections.abc import Callable
from typing import Annotated, NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from pydantic import Field

from fabriclens.formats.shapes import JsonObject, Real, at, checked

_NAME = re.compile(r"[A-Za-z_:][\w:]*")


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    points: list[tuple[float, float]]
    """Time and value."""


class _Result(JsonObject):
    metric: dict[str, str]
    values: list[tuple[Real, float]] = Field(default_factory=list)
    value: tuple[Real, float] | None = None


class _Reply(JsonObject):
    results: Annotated[list[_Result], at("data.result")]


def parse_exposition(text: str, now: float, wanted: Callable[[str], object]) -> tuple[list[Series], int]:
    """Line by line, so that a torn one costs no other. Also returns how many were torn."""
    series, skipped = [], 0
    for line in map(str.strip, text.splitlines()):
        if (name := _NAME.match(line)) and wanted(name[0]):
            try:
                sample = next(iter(text_string_to_metric_families(line))).samples[0]
                point = (float(sample.timestamp or now), sample.value)
                series.append(Series(name[0], sample.labels, [point]))
            except (ValueError, IndexError, StopIteration):
                skipped += 1
    return series, skipped


def is_reply(document: object) -> bool:
    data = document.get("data") if isinstance(document, dict) else None
    return isinstance(data, dict) and data.get("resultType") in ("matrix", "vector")


def parse_reply(document: object) -> list[Series]:
    return [
        Series(row.metric.get("__name__", ""), row.metric, [row.value] if row.value else row.values)
        for row in checked(_Reply, document, "a reply of Prometheus").results
    ]
