"""A verdict gets its run's marks only once it is reached, so that they cannot change it."""

from fabriclens.model.answers.verdict import Mark, Verdict
from fabriclens.model.errors import UnavailableError
from fabriclens.store.engines.base import Engine
from fabriclens.store.marks import read_marks


def marks_of_run(engine: Engine, verdict: Verdict, *, withdrawn_too: bool = False) -> list[Mark]:
    marks = read_marks(engine, withdrawn_too=withdrawn_too, cluster=verdict.cluster, job=verdict.job)
    return [mark for mark in marks if mark.run_start == verdict.run_start]


def with_marks(engine: Engine, verdict: Verdict) -> Verdict:
    try:
        return verdict.model_copy(update={"marks": marks_of_run(engine, verdict)})
    except UnavailableError:
        # As in an older database that could not take their table yet. The verdict holds without them.
        unread = "Operators' marks could not be read; `fabriclens marks list` says why."
        return verdict.model_copy(update={"blind_spots": [*verdict.blind_spots, unread]})
