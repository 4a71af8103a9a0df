"""List the runs that the store knows."""

import math
from collections import defaultdict
from collections.abc import Callable

from fabriclens.correlator.jobs.placement import CLOCK_SKEW_S
from fabriclens.correlator.jobs.runs import Run, list_runs
from fabriclens.model.answers.reports import JobList, JobRun
from fabriclens.model.queries import JobsQuery
from fabriclens.model.times import moment
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.facts import read_job_hosts


def list_jobs(engine: Engine, query: JobsQuery, visible: Callable[[Run], bool] | None = None) -> JobList:
    equal = {"cluster": query.cluster, "user": query.user, "job": query.job}
    runs = list(filter(visible, list_runs(engine, equal, query.start or -math.inf, query.end or math.inf)))
    if query.running:
        runs = [run for run in runs if math.isinf(run.end)]
    newest = runs[::-1][: query.limit]
    placed = defaultdict(list)
    for cluster, job, host, start in read_job_hosts(engine, [run.job for run in newest]):
        placed[cluster, job].append((host, start))
    jobs = [
        JobRun(
            job=run.job,
            cluster=run.cluster,
            start=moment(run.start),
            end=moment(run.end) if math.isfinite(run.end) else None,
            name=run.name,
            user=run.user,
            state=run.state,
            partition=run.partition,
            alias=run.alias,
            hosts=len(
                {
                    host
                    for host, start in placed[run.cluster, run.job]
                    if run.start - CLOCK_SKEW_S <= start <= run.end
                }
            ),
        )
        for run in newest
    ]
    return JobList(jobs=jobs, total=len(runs))
