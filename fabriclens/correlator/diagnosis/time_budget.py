"""What a step's time went to."""

from collections import defaultdict
from collections.abc import Iterable

from fabriclens.correlator.diagnosis.step import StepJudgement
from fabriclens.correlator.timegrid import Span, overlap
from fabriclens.correlator.training.verdict import LogJudgement
from fabriclens.model.answers.time_budget import Budget, Spent


def step_budget(step: StepJudgement, log: LogJudgement | None) -> Budget:
    """Where its pace was not seen, only what the findings cost is known."""
    budget: Budget = defaultdict(float, log.budget if log and log.budget else _routine(step))
    stopped = log.stopped if log else step.stopped
    for finding in [*log.unbudgeted, *filter(None, [stopped])] if log else step.findings:
        budget[Spent.HANG if finding is stopped else finding.cause] += finding.lost_s or 0
    if log.paced if log and log.budget else step.window.pace:
        budget[Spent.STEPS] = step.seconds - _seconds(step, step.holes) - sum(budget.values())
    return budget


def _seconds(step: StepJudgement, spans: Iterable[Span]) -> float:
    return sum(overlap(span, step.window.focus) for span in spans)


def _routine(step: StepJudgement) -> Budget:
    window = step.window
    if not (pace := window.pace):
        return {}
    first, last = window.focus
    pauses = {Spent.CHECKPOINTS: window.checkpoints, Spent.REGULAR_PAUSES: window.regular_pauses}
    idle = [(step.ending.idle_since, window.end)] if step.ending.idle_since else []
    return {
        Spent.STARTUP: _seconds(step, [(window.start, pace.progress.began)]),
        Spent.IDLE: _seconds(step, idle),
        **{
            name: sum(pace.lost_in((max(a, first), min(b, last))) for a, b in stops if a < last and b > first)
            for name, stops in pauses.items()
        },
    }
