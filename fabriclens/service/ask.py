"""Answer a plain question."""

from datetime import datetime

from fabriclens.model.answers.reports import Answer
from fabriclens.model.backend import JobAnswers
from fabriclens.model.errors import BadInputError
from fabriclens.model.queries import AskQuery, ImpactQuery, JobsQuery, WhyQuery
from fabriclens.model.times import zone_named
from fabriclens.questions.reading import read_question
from fabriclens.questions.whose import users_job

MAX_JOBS = 100_000


def answer(backend: JobAnswers, query: AskQuery) -> Answer:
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
