"""The application: routes, the dashboard, and errors as `{"error": "one line"}`."""

import functools
import threading
from typing import Any

from a2wsgi import WSGIMiddleware
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from fabriclens import __version__
from fabriclens.api.authentication import Authenticator
from fabriclens.api.metrics import Metrics
from fabriclens.api.middleware import AccessMiddleware, refusal
from fabriclens.api.routes.alerts import alert_routes
from fabriclens.api.routes.answers import answer_routes
from fabriclens.api.routes.history import history_routes
from fabriclens.api.routes.login import login_routes
from fabriclens.api.routes.nodes import node_routes
from fabriclens.api.routes.probes import health_routes
from fabriclens.api.routes.records import record_routes, taking
from fabriclens.config.alerts import AlertsConfig
from fabriclens.config.serve import AccessConfig, LimitsConfig
from fabriclens.model.errors import FabriclensError, describe_problems
from fabriclens.service.backend import LocalBackend


def create_app(
    backend: LocalBackend,
    alerts: AlertsConfig | None = None,
    identities: Authenticator | None = None,
    limits: LimitsConfig | None = None,
    dashboard_url: str = "",
) -> FastAPI:
    """Without `identities`, only this process's account and root get in."""
    identities, limits = identities or Authenticator(AccessConfig()), limits or LimitsConfig()
    app, metrics = (
        FastAPI(title="fabriclens", version=__version__, summary="Why is my job slow?"),
        Metrics(backend),
    )
    app.add_middleware(
        AccessMiddleware,
        identities=identities,
        limits=limits,
        metrics=metrics,
        take=taking(backend, limits, metrics),
    )
    app.include_router(health_routes(backend, metrics))
    app.include_router(login_routes(identities, dashboard_url))
    app.include_router(record_routes(backend, limits, metrics), prefix="/api/v1")
    app.include_router(history_routes(backend), prefix="/api/v1")
    app.include_router(answer_routes(backend), prefix="/api/v1")
    app.include_router(node_routes(backend), prefix="/api/v1")
    app.include_router(alert_routes(backend, alerts or AlertsConfig()), prefix="/api/v1")
    building = threading.Lock()

    @functools.cache
    def build_dashboard() -> Any:
        # On first use: Dash takes seconds to load, and agents are waiting for the API.
        from fabriclens.dashboards.app import create_dashboard

        return create_dashboard(backend)

    def pages(environ: Any, start_response: Any) -> Any:
        with building:
            application = build_dashboard()
        environ["fabriclens.caller"] = environ["asgi.scope"]["fabriclens.caller"]
        return application(environ, start_response)

    dashboard: Any = WSGIMiddleware(pages)

    async def elsewhere(scope: Scope, receive: Receive, send: Send) -> None:
        unknown = JSONResponse({"error": "there is no such route; /openapi.json lists them"}, 404)
        await (unknown if scope["path"].startswith("/api/") else dashboard)(scope, receive, send)

    app.router.default = elsewhere

    @app.exception_handler(FabriclensError)
    async def refuse(request: Request, error: FabriclensError) -> Response:
        return refusal(error, request, identities.challenge)

    @app.exception_handler(RequestValidationError)
    def refuse_parameters(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse(
            {"error": describe_problems(error.errors()).encode(errors="replace").decode()}, 422
        )

    return app
