"""Marks and their sums in words, the same in a terminal, a report and the dashboard."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from fabriclens.model import units
from fabriclens.model.answers.marks import TRUE_CAUSES, MarkSummary, Tally
from fabriclens.model.answers.verdict import Mark
from fabriclens.model.causes import cause_in_words

SUMMARY_CAVEAT = "Only what was marked counts. If mostly mistakes get marked, the shares are too low."


def what_was_said(mark: Mark) -> str:
    if mark.cause is None:
        return f"{mark.status}, with no finding"
    place = f" on {mark.location}" if mark.location else ""
    ranks = f", {units.ranks(mark.ranks)}" if mark.ranks else ""
    return f"{mark.title or cause_in_words(mark.cause)}{place}{ranks} ({mark.confidence} confidence)"


def judgement(mark: Mark) -> str:
    if mark.right:
        return "right"
    truth = TRUE_CAUSES.get(mark.true_cause or "unknown", f"it was {mark.true_cause}")
    return f"wrong: {truth}" + (f", on {mark.true_location}" if mark.true_location else "")


def beside_its_finding(mark: Mark) -> str:
    signed = f"{judgement(mark)} ({mark.by or 'an operator'}, {mark.marked:%Y-%m-%d %H:%M} UTC)"
    return f"{signed}. Note: {mark.note}" if mark.note else signed


def on_its_own(mark: Mark) -> str:
    return f'"{what_was_said(mark)}" as {beside_its_finding(mark)}'


class SummaryRow(NamedTuple):
    said: str
    tally: Tally


def summary_rows(summary: MarkSummary) -> list[SummaryRow]:
    return [
        *([SummaryRow("all findings", summary.findings)] if summary.findings else []),
        *(SummaryRow(cause, tally) for cause, tally in summary.by_cause.items()),
        *(SummaryRow(f"{level} confidence", tally) for level, tally in summary.by_confidence.items()),
        *(SummaryRow(f"{status}, no finding", tally) for status, tally in summary.without_finding.items()),
    ]


SUMMARY_COLUMNS: Mapping[str, Callable[[SummaryRow], str]] = {
    "What was said": lambda row: row.said,
    "Right": lambda row: f"{row.tally.right:,} of {row.tally.right + row.tally.wrong:,}",
    "Share": lambda row: f"{row.tally.share_right:.0%}",
    "95% interval": lambda row: " to ".join(f"{end:.0%}" for end in row.tally.interval),
    "True causes of the wrong": lambda row: (
        units.listing([f"{cause} {count:,}" for cause, count in row.tally.true_causes.items()]) or "-"
    ),
}
