"""Which job "my job" is."""

from fabriclens.model import units
from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.questions.backend import Backend
from fabriclens.model.questions.queries import JobsQuery


def users_job(backend: Backend, user: str | None, cluster: str | None, window: dict[str, float]) -> str:
    """The user's one running job, or their one job in that window."""
    if user is None:
        raise BadInputError("your user name is not known; name a job")
    query = JobsQuery.model_validate({"user": user, "running": not window, "cluster": cluster, **window})
    runs = {run.job: run for run in backend.jobs(query).jobs}
    had, kind, then = ("had", "job", " then") if window else ("has", "running job", "")
    if not runs:
        raise NotFoundError(f"{user} {had} no {kind}{then}; name one (`fabriclens jobs` lists them)")
    if len(runs) > 1:
        names = [f"{run.job} ({run.name})" if run.name else run.job for run in runs.values()]
        raise BadInputError(f"{user} {had} {len(runs)} {kind}s{then}; name one of {units.listing(names, 8)}")
    return next(iter(runs))
