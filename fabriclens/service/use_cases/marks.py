"""Make, withdraw, list and sum up marks. They are in the shared database, so any server answers."""

import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import get_args

from fabriclens.correlator.diagnosis.verdict import why
from fabriclens.correlator.jobs.runs import list_runs
from fabriclens.model import units
from fabriclens.model.access import Caller
from fabriclens.model.answers.marks import (
    NO_CAUSE,
    MarkRequest,
    Marks,
    MarksQuery,
    MarkSummary,
    Tally,
    ends_of,
    is_about,
    kind_of,
    root_ranks,
)
from fabriclens.model.answers.verdict import Confidence, Finding, Location, Mark, Verdict
from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.grouping import grouped
from fabriclens.model.questions.backend import Backend
from fabriclens.model.questions.queries import WindowQuery
from fabriclens.model.times import LATEST_S, moment
from fabriclens.service.access.accounts import name_of
from fabriclens.service.access.authorization import AuthorizedBackend
from fabriclens.service.access.redaction import without_notes
from fabriclens.service.backend import LocalBackend
from fabriclens.service.marks import marks_of_run
from fabriclens.service.use_cases import use_case
from fabriclens.store.engines.base import Engine
from fabriclens.store.marks import read_marks, write_marks

INTERVAL_LEVEL = 0.95  # the customary one
ID_DIGITS = 12  # short enough to type; among a million marks, two are alike at one site in 500


def _mark_as_caller(asker: AuthorizedBackend, job: str, request: MarkRequest) -> Mark:
    return _mark(asker.unrestricted.engine, job, request, asker.caller)


@use_case(Backend.mark, for_caller=_mark_as_caller)
def mark(backend: LocalBackend, job: str, request: MarkRequest) -> Mark:
    """With no server between, the caller is this process's account."""
    return _mark(backend.engine, job, request, Caller("operator", uid=os.geteuid()))


def _mark(engine: Engine, job: str, request: MarkRequest, caller: Caller) -> Mark:
    verdict = why(engine, job, request)
    finding = _finding_meant(verdict, request)
    if verdict.status == "healthy" and request.true_cause == NO_CAUSE:
        raise BadInputError(f"job {verdict.job} is called healthy, so if nothing was wrong, mark that right")
    earlier = [it for it in marks_of_run(engine, verdict, withdrawn_too=True) if is_about(it, finding)]
    new = Mark(
        id=_id_of(verdict, finding),
        cluster=verdict.cluster,
        job=verdict.job,
        run_start=verdict.run_start,
        status=verdict.status,
        **(
            finding.model_dump(include={"cause", "title", "location", "peer", "confidence"})
            if finding
            else {}
        ),
        ranks=root_ranks(finding) if finding else [],
        right=request.right,
        true_cause=request.true_cause,
        true_location=Location(**request.true_location.model_dump()) if request.true_location else None,
        note=request.note.strip(),
        by=name_of(caller),
        marked=_now_after(earlier),
    )
    # One that was made before the cable's far end was known has another id.
    write_marks(engine, [new, *(_withdrawn(it) for it in earlier if it.id != new.id and not it.withdrawn)])
    return new


def _finding_meant(verdict: Verdict, request: MarkRequest) -> Finding | None:
    """None stands for a verdict that has no finding."""
    if not verdict.findings and request.finding in (None, NO_CAUSE) and not request.location:
        return None
    numbered = dict(enumerate(verdict.findings, start=1))
    fitting = [
        finding
        for number, finding in numbered.items()
        if request.finding in (None, number, finding.cause)
        and request.location in (None, finding.location or Location(), *ends_of(finding))
        and request.ranks in (None, root_ranks(finding))
        and (request.title is None or kind_of(request.title) == kind_of(finding.title))
    ]
    known = units.listing([f"{n}. {it.cause} {it.location or ''}".strip() for n, it in numbered.items()], 8)
    if not fitting:
        raise NotFoundError(f"job {verdict.job} has no such finding now; it has {known or 'none'}")
    if len({_id_of(verdict, finding) for finding in fitting}) > 1:
        raise BadInputError(f"say which finding of job {verdict.job} you mean, by its number: {known}")
    return fitting[0]


def _id_of(verdict: Verdict, finding: Finding | None) -> str:
    """It follows from the run and the root, so that two servers that mark at once leave one mark."""
    key: list[object] = [verdict.cluster, verdict.job, verdict.run_start.isoformat()]
    if finding:
        key += [
            finding.cause,
            kind_of(finding.title),
            sorted(map(str, ends_of(finding))),
            root_ranks(finding),
        ]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:ID_DIGITS]


def _now_after(earlier: Sequence[Mark]) -> datetime:
    """The latest change counts, and the server that made the one before may have a clock that is ahead."""
    return max([moment(time.time()), *(it.changed + timedelta(milliseconds=1) for it in earlier)])


def _withdrawn(mark: Mark) -> Mark:
    return mark.model_copy(update={"withdrawn": _now_after([mark]), "note": ""})


@use_case(Backend.withdraw_mark)
def withdraw_mark(backend: LocalBackend, mark_id: str) -> Mark:
    if not (found := read_marks(backend.engine, id=mark_id)):
        raise NotFoundError(f"there is no mark '{mark_id}'; `fabriclens marks list` has them")
    withdrawn = _withdrawn(found[0])
    write_marks(backend.engine, [withdrawn])
    return withdrawn


def _own_marks(asker: AuthorizedBackend, query: MarksQuery) -> Marks:
    if asker.sees_all:
        return asker.unrestricted.marks(query)
    engine = asker.unrestricted.engine
    runs = list_runs(engine, {"cluster": query.cluster, "job": query.job})
    own = {(run.cluster, run.job, moment(run.start)) for run in runs if asker.sees(run)}
    made = _made_in(engine, query, query.job)
    return _latest(without_notes(it for it in made if (it.cluster, it.job, it.run_start) in own), query.limit)


@use_case(Backend.marks, for_caller=_own_marks)
def marks(backend: LocalBackend, query: MarksQuery) -> Marks:
    return _latest(_made_in(backend.engine, query, query.job), query.limit)


def _latest(marks: list[Mark], limit: int) -> Marks:
    return Marks(marks=marks[::-1][:limit], total=len(marks))


def _made_in(engine: Engine, window: WindowQuery, job: str | None = None) -> list[Mark]:
    start, end = window.start or 0, window.end or LATEST_S
    marks = read_marks(engine, cluster=window.cluster, job=job)
    return [mark for mark in marks if start <= mark.marked.timestamp() <= end]


@use_case(Backend.mark_summary)
def mark_summary(backend: LocalBackend, query: WindowQuery) -> MarkSummary:
    made = _made_in(backend.engine, query)
    of_findings = [mark for mark in made if mark.cause]
    by_cause = grouped((mark.cause, mark) for mark in made if mark.cause)
    by_confidence = grouped((mark.confidence, mark) for mark in of_findings)
    by_status = grouped((mark.status, mark) for mark in made if not mark.cause)
    return MarkSummary(
        findings=_tally(of_findings) if of_findings else None,
        by_cause={
            cause: _tally(by_cause[cause])
            for cause in sorted(by_cause, key=lambda cause: (-len(by_cause[cause]), cause))
        },
        by_confidence={
            level: _tally(by_confidence[level]) for level in get_args(Confidence) if level in by_confidence
        },
        without_finding={status: _tally(by_status[status]) for status in sorted(by_status)},
    )


def _tally(marks: Sequence[Mark]) -> Tally:
    # Not at the top: it takes most of a second to load.
    from scipy.stats import binomtest

    right = sum(mark.right for mark in marks)
    interval = binomtest(right, len(marks)).proportion_ci(INTERVAL_LEVEL, method="wilson")
    return Tally(
        right=right,
        wrong=len(marks) - right,
        share_right=round(right / len(marks), 4),
        interval=(round(interval.low, 4), round(interval.high, 4)),
        true_causes=dict(Counter(mark.true_cause for mark in marks if mark.true_cause).most_common()),
    )
