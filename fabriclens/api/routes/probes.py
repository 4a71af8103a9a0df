"""Routes for probes and for Prometheus."""

import logging
import time

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from fabriclens.api.metrics import Metrics
from fabriclens.model.answers.reports import Health
from fabriclens.model.errors import UnavailableError
from fabriclens.service.backend import LocalBackend
from fabriclens.store.change_log import read_clusters
from fabriclens.store.engines.deadlines import time_limit

log = logging.getLogger(__name__)

READY_WITHIN_S = 10


def health_routes(backend: LocalBackend, metrics: Metrics) -> APIRouter:
    routes = APIRouter(tags=["health"])

    @routes.get("/healthz")
    async def alive() -> Health:
        """The process answers. Needs no credentials."""
        return Health(time=time.time())

    @routes.get("/readyz")
    def ready() -> Health:
        """Every shard of the database answers; otherwise 503. Needs no credentials."""
        try:
            with time_limit(READY_WITHIN_S):
                read_clusters(backend.engine)
        except UnavailableError as error:
            log.warning("not ready: %s", error)
            raise UnavailableError("the database does not answer in full; see the server's log") from None
        return Health(time=time.time())

    @routes.get("/metrics", response_class=PlainTextResponse)
    def figures() -> PlainTextResponse:
        """In Prometheus's text format."""
        return PlainTextResponse(metrics.text(), media_type="text/plain; version=0.0.4")

    return routes
