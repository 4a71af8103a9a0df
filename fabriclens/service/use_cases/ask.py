"""Answer a plain question."""

from datetime import datetime

from fabriclens.model.answers.reports import Answer, AskQuery
from fabriclens.model.errors import BadInputError
from fabriclens.model.questions.backend import Backend
from fabriclens.model.questions.queries import ImpactQuery, JobsQuery, WhyQuery
from fabriclens.model.times import zone_named
from fabriclens.plain_english.reading import read_question
from fabriclens.plain_english.whose import users_job
from fabriclens.service.access.authorization import AuthorizedBackend
from fabriclens.service.backend import LocalBackend
from fabriclens.service.use_cases import use_case

MAX_JOBS = 100_000


def _ask_as_caller(asker: AuthorizedBackend, query: AskQuery) -> Answer:
    """It is answered by other questions, each of which hides what the caller may not see."""
    user = (query.user or asker.caller.name) if asker.sees_all else asker.caller.name
    return _answer(asker, query.model_copy(update={"user": user}))


@use_case(Backend.ask, for_caller=_ask_as_caller)
def ask(backend: LocalBackend, query: AskQuery) -> Answer:
    return _answer(backend, query)


def _answer(backend: Backend, query: AskQuery) -> Answer:
    question = read_question(query.q, datetime.now(zone_named(query.timezone)))
    scope = {"cluster": query.cluster, **question.window}
    if question.kind == "why":
        own = None if question.window else query.job
        job = question.job or own or users_job(backend, query.user, query.cluster, question.window)
        verdict = backend.why(job, WhyQuery.model_validate(scope | {"user": query.user}))
        return Answer(reading=question.reading(job), verdict=verdict)
    if question.mine and query.user is None:
        raise BadInputError("your user name is not known; ask about all jobs")
    impact = backend.impact(ImpactQuery.model_validate(scope))
    if question.mine:
        runs = backend.jobs(JobsQuery.model_validate(scope | {"user": query.user, "limit": MAX_JOBS})).jobs
        own_jobs = {(run.cluster, run.job) for run in runs}
        for episode in impact.episodes:
            episode.victims = [v for v in episode.victims if (episode.cluster, v.job) in own_jobs]
    impact.episodes = question.harmful(impact.episodes)
    return Answer(reading=question.reading(), impact=impact)
