"""The application: routes, the dashboard, and errors as `{"error": "one line"}`."""

import functools
import threading
import warnings
from typing import Any

from a2wsgi import WSGIMiddleware
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from fabriclens import __version__
from fabriclens.api.authentication import Authenticator
from fabriclens.api.ingest import Ingest
from fabriclens.api.metrics import Metrics
from fabriclens.api.middleware import AccessMiddleware, refusal
from fabriclens.api.routes.login import login_routes
from fabriclens.api.routes.probes import health_routes
from fabriclens.api.routes.questions import question_routes
from fabriclens.api.routes.records import record_routes
from fabriclens.config.serve import AccessConfig, LimitsConfig
from fabriclens.model.errors import FabriclensError, describe_problems
from fabriclens.service.backend import LocalBackend


def create_app(
    backend: LocalBackend,
    authenticator: Authenticator | None = None,
    limits: LimitsConfig | None = None,
    dashboard_url: str = "",
) -> FastAPI:
    """Without `authenticator`, only this process's account and root get in."""
    authenticator, limits = authenticator or Authenticator(AccessConfig()), limits or LimitsConfig()
    # FastAPI hides this harmless warning while it builds a route, but our models are built later.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value")
    app = FastAPI(title="fabriclens", version=__version__, summary="Why is my job slow?")
    metrics = Metrics(backend)
    ingest = Ingest(backend, limits, metrics)
    app.add_middleware(
        AccessMiddleware, authenticator=authenticator, limits=limits, metrics=metrics, ingest=ingest
    )
    app.include_router(health_routes(backend, metrics))
    app.include_router(login_routes(authenticator, dashboard_url))
    app.include_router(record_routes(backend))
    app.include_router(question_routes(backend))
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
        return refusal(error, request, authenticator.challenge)

    @app.exception_handler(RequestValidationError)
    def refuse_parameters(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse(
            {"error": describe_problems(error.errors()).encode(errors="replace").decode()}, 422
        )

    return app
