"""Routes that answer questions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from fabriclens.api.middleware import caller_in
from fabriclens.model.answers.reports import (
    Answer,
    Checkup,
    Impact,
    JobFlows,
    JobList,
    JobPath,
    Offenders,
    ServerStatus,
)
from fabriclens.model.answers.topology_report import Survey
from fabriclens.model.answers.verdict import Verdict
from fabriclens.model.queries import (
    AskQuery,
    ClusterQuery,
    ImpactQuery,
    JobsQuery,
    OffendersQuery,
    RunQuery,
    TopologyQuery,
    WhyQuery,
)
from fabriclens.service.access.authorization import AuthorizedBackend
from fabriclens.service.backend import LocalBackend


def answer_routes(backend: LocalBackend) -> APIRouter:
    routes = APIRouter(tags=["answers"])

    def authorized(request: Request) -> AuthorizedBackend:
        return AuthorizedBackend(backend, caller_in(request))

    @routes.get("/status")
    def status() -> ServerStatus:
        """The server's version, its clusters, and how far detection is behind."""
        return backend.status()

    @routes.get("/jobs")
    def jobs(request: Request, query: Annotated[JobsQuery, Query()]) -> JobList:
        """The known runs, newest first."""
        return authorized(request).jobs(query)

    @routes.get("/jobs/{job:path}/why")
    def why(request: Request, job: str, query: Annotated[WhyQuery, Query()]) -> Verdict:
        """Why is this job slow? `job` is an id, an array task, JOB.STEP or a name."""
        return authorized(request).why(job, query)

    @routes.get("/jobs/{job:path}/path")
    def path(request: Request, job: str, query: Annotated[RunQuery, Query()]) -> JobPath:
        """The links that the job uses, and how each is known."""
        return authorized(request).path(job, query)

    @routes.get("/jobs/{job:path}/flows")
    def flows(request: Request, job: str, query: Annotated[RunQuery, Query()]) -> JobFlows:
        """The job's RDMA queue pairs, each with its peer where that can be told."""
        return authorized(request).flows(job, query)

    @routes.get("/ask")
    def ask(request: Request, query: Annotated[AskQuery, Query()]) -> Answer:
        """A plain question: why a job is slow, or which jobs were hit."""
        return authorized(request).ask(query)

    @routes.get("/doctor")
    def doctor(query: Annotated[ClusterQuery, Query()]) -> Checkup:
        """Which sources work, which are missing or stale, and whether the clocks agree."""
        return backend.doctor(query)

    @routes.get("/topology")
    def topology(query: Annotated[TopologyQuery, Query()]) -> Survey:
        """The fabric's tiers, networks and rails, and what is wrong with its cabling."""
        return backend.topology(query)

    @routes.get("/impact")
    def impact(request: Request, query: Annotated[ImpactQuery, Query()]) -> Impact:
        """Which job was hit by which episode, when, and who caused it."""
        return authorized(request).impact(query)

    @routes.get("/offenders")
    def offenders(request: Request, query: Annotated[OffendersQuery, Query()]) -> Offenders:
        """Links, GPUs and hosts by the GPU-hours that they cost."""
        return authorized(request).offenders(query)

    return routes
