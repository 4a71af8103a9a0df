"""Routes for incidents and silences."""

from typing import Annotated

from fastapi import APIRouter, Query

from fabriclens.alerts.test_send import try_destinations
from fabriclens.config.alerts import AlertsConfig
from fabriclens.model.answers.alerts import (
    Alerts,
    AlertsQuery,
    ResendRequest,
    Resent,
    Silence,
    SilenceRequest,
    TrialRequest,
    Trials,
)
from fabriclens.service.backend import LocalBackend


def alert_routes(backend: LocalBackend, config: AlertsConfig) -> APIRouter:
    routes = APIRouter(prefix="/alerts", tags=["alerts"])

    @routes.get("")
    def alerts(query: Annotated[AlertsQuery, Query()]) -> Alerts:
        """Incidents, silences, and the messages that have not gone out."""
        return backend.alerts(query)

    @routes.post("/silences")
    def silence(request: SilenceRequest) -> Silence:
        """Send no new alerts for what fits, for a while."""
        return backend.silence(request)

    @routes.delete("/silences/{silence_id:path}")
    def lift(silence_id: str) -> Silence:
        """End a silence early."""
        return backend.lift_silence(silence_id)

    @routes.post("/resend")
    def resend(request: ResendRequest) -> Resent:
        """Queue the refused messages again."""
        return (backend.delivery or backend.alert_state).resend(request)

    @routes.post("/test")
    def test(request: TrialRequest) -> Trials:
        """Send a test incident, and its end, to the configured destinations."""
        return try_destinations(config, request.destination)

    return routes
