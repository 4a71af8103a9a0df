"""The answers about jobs, as one caller may see them. The API and the dashboard ask through this."""

from collections.abc import Sequence
from typing import TypeVar

from fabriclens.correlator.jobs.runs import Run, find_run, list_runs
from fabriclens.correlator.views.job import JobView, view_job
from fabriclens.model.access import ANOTHER_JOB, Caller
from fabriclens.model.answers.reports import Answer, Episode, Impact, JobFlows, JobList, JobPath, Offenders
from fabriclens.model.answers.verdict import Verdict
from fabriclens.model.errors import DeniedError, NotFoundError
from fabriclens.model.queries import AskQuery, ImpactQuery, JobsQuery, OffendersQuery, RunQuery, WhyQuery
from fabriclens.model.times import LATEST_S
from fabriclens.service.access.redaction import Redactor
from fabriclens.service.ask import answer
from fabriclens.service.backend import LocalBackend
from fabriclens.service.jobs import list_jobs
from fabriclens.service.offenders import rank_offenders

Query = TypeVar("Query", bound=RunQuery)
# An answer may name a job that ran this long before or after the time that it is about.
MARGIN_S = 3600


class AuthorizedBackend:
    def __init__(self, backend: LocalBackend, caller: Caller) -> None:
        if caller.role == "agent":
            raise DeniedError("an agent's token may only send records")
        self._backend, self.caller, self.sees_all = backend, caller, caller.role == "operator"

    def sees(self, run: Run) -> bool:
        """A job with no known owner is nobody's."""
        if self.sees_all:
            return True
        if run.user is not None and self.caller.name is not None:
            return run.user == self.caller.name
        return run.uid is not None and run.uid == self.caller.uid

    def why(self, job: str, query: WhyQuery) -> Verdict:
        return self._masked(self._backend.why(*self._own_with_baseline(job, query)))

    def view(self, job: str, query: WhyQuery) -> JobView:
        view = view_job(self._backend.engine, *self._own_with_baseline(job, query))
        view.verdict = self._masked(view.verdict)
        return view

    def path(self, job: str, query: RunQuery) -> JobPath:
        return self._backend.path(*self._own(job, query))

    def flows(self, job: str, query: RunQuery) -> JobFlows:
        return self._backend.flows(*self._own(job, query))

    def jobs(self, query: JobsQuery) -> JobList:
        return list_jobs(self._backend.engine, query, self.sees)

    def impact(self, query: ImpactQuery, *, to_the_second: bool = True) -> Impact:
        engine = self._backend.engine
        if not self.sees_all and query.job is not None:
            run, _ = find_run(engine, query.job, RunQuery.model_validate(query.model_dump()), self.sees)
            start, end = max(query.start or 0, run.start), min(query.end or run.end, run.end)
            own = {"job": run.job, "cluster": run.cluster, "start": start, "end": min(end, LATEST_S)}
            query = query.model_copy(update=own)
        impact = self._backend.episodes.impact(query, to_the_second=to_the_second)
        impact.blind_spots += self._backend.losses_in(impact.window)
        if self.sees_all or not impact.episodes:
            return impact
        first = min(episode.start for episode in impact.episodes).timestamp()
        runs = list_runs(engine, {"cluster": query.cluster}, first - MARGIN_S)
        own_ids = {run.job for run in runs if self.sees(run)}
        masked = (
            self._mask_for(e, runs).episode(e)
            for e in impact.episodes
            if not own_ids.isdisjoint([*e.aggressors, *(victim.job for victim in e.victims)])
        )
        return impact.model_copy(update={"episodes": list(filter(None, masked))})

    def offenders(self, query: OffendersQuery) -> Offenders:
        impact = self.impact(ImpactQuery.model_validate(query.model_dump()))
        for episode in [] if self.sees_all else impact.episodes:
            episode.victims = [victim for victim in episode.victims if victim.job != ANOTHER_JOB]
        return rank_offenders(impact, query.limit)

    def ask(self, query: AskQuery) -> Answer:
        user = (query.user or self.caller.name) if self.sees_all else self.caller.name
        return answer(self, query.model_copy(update={"user": user}))

    def _own(self, reference: str, query: Query) -> tuple[str, Query]:
        """The same question, about a run of the caller's. Another's gets the error of none."""
        if self.sees_all:
            return reference, query
        engine = self._backend.engine
        run, step = find_run(engine, reference, query, self.sees)
        at = run.start + min(1, (run.end - run.start) / 2)
        pinned = query.model_copy(update={"cluster": run.cluster, "step": step, "at": at})
        if not self.sees(find_run(engine, run.job, pinned)[0]):
            raise NotFoundError(f"job {run.job} cannot be told from a later job with its id")
        return run.job, pinned

    def _own_with_baseline(self, reference: str, query: WhyQuery) -> tuple[str, WhyQuery]:
        job, query = self._own(reference, query)
        if query.baseline and not self.sees_all:
            among = RunQuery(cluster=query.cluster, user=self.caller.name)
            baseline = find_run(self._backend.engine, query.baseline, among, self.sees)[0].job
            if not self.sees(find_run(self._backend.engine, baseline, among)[0]):
                raise NotFoundError(f"job {baseline} cannot be told from a later job with its id")
            query = query.model_copy(update={"baseline": baseline})
        return job, query

    def _masked(self, verdict: Verdict) -> Verdict:
        if self.sees_all:
            return verdict
        # From the run's start to now: a trend tells of more than the window.
        runs = list_runs(
            self._backend.engine, {"cluster": verdict.cluster}, verdict.run_start.timestamp() - MARGIN_S
        )
        own = {run.job for run in runs if self.sees(run)}
        return Redactor(own, {run.job for run in runs if not self.sees(run)} - {verdict.job}).verdict(verdict)

    def _mask_for(self, episode: Episode, runs: Sequence[Run]) -> Redactor:
        start, end = episode.start.timestamp(), episode.end.timestamp()
        then = [run for run in runs if run.cluster == episode.cluster and run.start < end and run.end > start]
        own = {run.job for run in then if self.sees(run)}
        near = {run.job for run in runs if run.start < end + MARGIN_S and not self.sees(run)} - own
        return Redactor(own, near | {run.job for run in then if not self.sees(run)})
