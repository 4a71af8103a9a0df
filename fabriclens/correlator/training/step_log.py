"""All that a step's own files gave."""

from dataclasses import dataclass
from functools import cached_property

from fabriclens.correlator.timegrid import Span, overlap
from fabriclens.correlator.training.submissions import Submission, find_submissions
from fabriclens.correlator.training.time_accounting import TimeAccounting
from fabriclens.model import units
from fabriclens.model.answers.verdict import Loss
from fabriclens.model.messages import COUNTED_UNIT, TOTAL_STEPS, Milestone
from fabriclens.model.times import moment
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.facts import read_facts
from fabriclens.store.queries.job_logs import (
    BandwidthRow,
    JobMessage,
    RankProfile,
    read_bandwidth_tests,
    read_messages,
    read_profiles,
    read_step_reports,
)
from fabriclens.store.queries.timings import StepScope


@dataclass(frozen=True)
class StepLog:
    span: Span
    focus: Span
    messages: list[JobMessage]
    history: TimeAccounting | None
    profiles: list[RankProfile]
    bandwidth: list[BandwidthRow]
    settings: dict[str, str]

    @cached_property
    def last_step(self) -> tuple[float, int | None] | None:
        """Its time and its number."""
        if self.history:
            number = int(self.history.number[-1])
            return float(self.history.end[-1]), number if number >= 0 else None
        untimed = [message for message in self.messages if message.kind == Milestone.UNTIMED_STEP]
        return (
            (untimed[-1].ts, int(untimed[-1].subject) if untimed[-1].subject.isdecimal() else None)
            if untimed
            else None
        )

    @cached_property
    def last_words(self) -> list[JobMessage]:
        """The messages after the last step."""
        return [message for message in self.messages if not self.last_step or message.ts >= self.last_step[0]]

    @cached_property
    def changes_of_plan(self) -> list[str]:
        """Since its first step."""
        since = self.history.end[0] if self.history else self.span[1]
        return [m.text for m in self.messages if m.kind == Milestone.RESHAPE and m.ts > since]

    @property
    def unit(self) -> str:
        return self.settings.get(COUNTED_UNIT) or "step"

    @property
    def reached(self) -> str:
        """Such as "step 40 of 500"."""
        if not self.last_step or self.last_step[1] is None:
            return f"its last {self.unit}"
        total = self.settings.get(TOTAL_STEPS, "")
        return f"{self.unit} {self.last_step[1]:,}" + (f" of {int(total):,}" if total.isdecimal() else "")

    def steps(self, count: float) -> str:
        return units.count(round(count), self.unit)

    def loss(self, span: Span, lost_s: float | None = None) -> Loss:
        """Clipped to the window asked about."""
        start, end = (min(max(edge, self.focus[0]), self.focus[1]) for edge in span)
        return Loss(
            start=moment(round(start, 3)), end=moment(round(end, 3)), lost_s=lost_s and round(lost_s, 2)
        )

    def seconds_of(self, span: Span) -> float:
        return max(0.0, overlap(span, self.focus))


def read_log(engine: Engine, scope: StepScope, focus: Span) -> StepLog | None:
    """Of the submissions in focus. None unless files of the step were read."""
    messages = read_messages(engine, scope)
    if not messages:
        return None
    reports = read_step_reports(engine, scope)
    equal = {"cluster": scope.cluster, "job": scope.job, "step": scope.step}
    facts = read_facts(engine, "settings", start=scope.start, end=scope.end, equal=equal)
    settings = {fact["name"]: fact["value"] or "" for fact in facts}
    submissions = find_submissions(reports, messages, scope.start)
    first = next((own for own in reversed(submissions) if own.start <= focus[0]), submissions[0])
    beyond = Submission(scope.end, len(reports.end), len(messages))
    following = next((own for own in submissions if own.start >= focus[1] > first.start), beyond)
    if following is not beyond:
        settings.pop(TOTAL_STEPS, None)
    reports = reports[first.first_row : following.first_row]
    messages = messages[first.first_message : following.first_message]
    return StepLog(
        (first.start, following.start),
        (max(scope.start, focus[0]), min(scope.end, focus[1])),
        messages,
        TimeAccounting(reports, messages) if len(reports.end) else None,
        read_profiles(engine, scope),
        read_bandwidth_tests(engine, scope),
        settings,
    )
