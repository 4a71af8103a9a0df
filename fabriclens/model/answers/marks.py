"""Operators answer back: they mark findings right or wrong, and the marks are summed up."""

import re
from collections.abc import Hashable, Set
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from fabriclens.model.access import PEOPLE
from fabriclens.model.answers.verdict import Finding, Location, Mark, Verdict
from fabriclens.model.causes import CABLE_CAUSES, Cause, cause_in_words
from fabriclens.model.questions.declaration import Answerer, question
from fabriclens.model.questions.queries import WhyQuery, WindowQuery
from fabriclens.model.shape import Shape

NO_CAUSE = "none"
TRUE_CAUSES = {
    NO_CAUSE: "nothing was wrong",
    "other": "it was a cause that has no name here",
    "unknown": "the true cause is not known",
    **{str(cause): f"it was {cause_in_words(cause)}" for cause in Cause},
}
MAX_NOTE_CHARS = 1000
Name = Annotated[str, Field(min_length=1, max_length=255)]


def ends_of(root: Finding | Mark) -> set[Location]:
    """A bad cable is named by either end. Congestion in its two directions is two findings."""
    return {end for end in (root.location, root.peer if root.cause in CABLE_CAUSES else None) if end}


def kind_of(title: str | None) -> str:
    """A log's stalls and its slowdown differ in their titles alone, whose figures change as it grows."""
    return re.sub(r"[\d.,]+|s\b", "", title or "")


def root_ranks(finding: Finding) -> list[int]:
    """Two slow ranks are two findings, even on one host. Of other causes, the ranks are only the victims."""
    return finding.ranks if finding.cause == Cause.SLOW_RANK else []


def _overlap(then: Set[Hashable], now: Set[Hashable]) -> bool:
    return then == now or not then.isdisjoint(now)


def is_about(mark: Mark, finding: Finding | None) -> bool:
    """One end in common is enough, as a cable's far end may become known later."""
    if finding is None:
        return mark.cause is None
    return (
        mark.cause == finding.cause
        and kind_of(mark.title) == kind_of(finding.title)
        and _overlap(ends_of(mark), ends_of(finding))
        and _overlap(set(mark.ranks), set(root_ranks(finding)))
    )


def marks_of(finding: Finding, verdict: Verdict) -> list[Mark]:
    return [mark for mark in verdict.marks if is_about(mark, finding)]


def marks_of_no_finding(verdict: Verdict) -> list[Mark]:
    """Those of a verdict that had no finding, and of findings that this verdict does not have."""
    return [mark for mark in verdict.marks if not any(is_about(mark, it) for it in verdict.findings)]


class TruePlace(Shape):
    model_config = ConfigDict(extra="forbid")

    device: Name
    port: Name | None = None
    gpu: Name | None = None


class MarkRequest(WhyQuery):
    """The fields of `why` say which verdict is meant."""

    model_config = ConfigDict(extra="forbid")

    finding: int | Name | None = Field(
        default=None,
        description=f"Its cause, its number from 1, or '{NO_CAUSE}' for a verdict that has no finding. "
        "Default: the only one.",
    )
    location: Location | None = Field(
        default=None,
        description="The finding's, or a bad cable's other end. Empty for a finding without a place.",
    )
    ranks: list[int] | None = Field(default=None, description="Those of a slow rank's finding.")
    title: str | None = Field(default=None, description="The finding's. Empty for one without a title.")
    right: bool
    true_cause: Name | None = Field(
        default=None, description=f"Needed for a wrong one: a cause, '{NO_CAUSE}', 'other' or 'unknown'."
    )
    true_location: TruePlace | None = None
    note: str = Field(default="", max_length=MAX_NOTE_CHARS)

    @model_validator(mode="after")
    def _only_a_wrong_one_is_corrected(self) -> Self:
        if self.right and (self.true_cause or self.true_location):
            raise ValueError("a true cause or place goes only with a mark of wrong")
        if not self.right and self.true_cause not in TRUE_CAUSES:
            raise ValueError(f"a mark of wrong needs the true cause, one of {', '.join(TRUE_CAUSES)}")
        if self.true_cause == NO_CAUSE and self.true_location:
            raise ValueError("if nothing was wrong, there is no true place")
        return self


class MarksQuery(WindowQuery):
    """The window is that in which the marks were made."""

    job: str | None = Field(default=None, description="Only the runs of this id.")
    limit: int = Field(default=100, ge=1, le=100_000)


class Marks(Shape):
    marks: list[Mark] = Field(description="The latest first.")
    total: int = Field(description="How many match, before the limit.")


class Tally(Shape):
    right: int
    wrong: int
    share_right: float
    interval: tuple[float, float] = Field(description="Of that share: Wilson's, at 95%.")
    true_causes: dict[str, int] = Field(description="Of the wrong ones, the commonest first.")


class MarkSummary(Shape):
    findings: Tally | None = Field(description="All marked findings; null if there is none.")
    by_cause: dict[str, Tally] = Field(description="By the cause that was named, the most marked first.")
    by_confidence: dict[str, Tally]
    without_finding: dict[str, Tally] = Field(description="Verdicts that had no finding, by their status.")


class MarkQuestions(Answerer):
    @question("POST", "/jobs/{job:path}/marks", tag="marks")
    def mark(self, job: str, request: MarkRequest) -> Mark:
        """Mark a finding, or a verdict that has none, right or wrong. It replaces an earlier mark of it."""

    @question("DELETE", "/marks/{mark_id}", tag="marks")
    def withdraw_mark(self, mark_id: str) -> Mark:
        """Take a mark back."""

    @question("GET", "/marks", PEOPLE, tag="marks")
    def marks(self, query: MarksQuery) -> Marks:
        """The marks that were made in the window; by default, all."""

    @question("GET", "/marks/summary", tag="marks")
    def mark_summary(self, query: WindowQuery) -> MarkSummary:
        """How often the marked findings were right, by cause and by confidence."""
