"""The application: routes, the dashboard, and errors as `{"error": "one line"}`."""

import functools
import threading
from typing import Any

from a2wsgi import WSGIMiddleware
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from fabriclens import __version__
from fabriclens.api.alerts import alert_routes
from fabriclens.api.answers import answer_routes
from fabriclens.api.records import TooLargeError, record_routes
from fabriclens.config.alerts import AlertsConfig
from fabriclens.model.errors import FabriclensError, NotFoundError, UnavailableError, describe_problems
from fabriclens.service.lens import Lens

_STATUS = {NotFoundError: 404, TooLargeError: 413, UnavailableError: 503}


def create_app(lens: Lens, alerts: AlertsConfig | None = None) -> FastAPI:
    app = FastAPI(title="fabriclens", version=__version__, summary="Why is my job slow?")
    app.include_router(record_routes(lens), prefix="/api/v1")
    app.include_router(answer_routes(lens), prefix="/api/v1")
    app.include_router(alert_routes(lens, alerts or AlertsConfig()), prefix="/api/v1")
    building = threading.Lock()

    @functools.cache
    def build_dashboard() -> Any:
        # On first use: Dash takes seconds to load, and agents are waiting for the API.
        from fabriclens.dashboards.app import create_dashboard

        return create_dashboard(lens)

    def pages(environ: Any, start_response: Any) -> Any:
        with building:
            application = build_dashboard()
        return application(environ, start_response)

    dashboard: Any = WSGIMiddleware(pages)

    async def elsewhere(scope: Scope, receive: Receive, send: Send) -> None:
        unknown = JSONResponse({"error": "there is no such route; /openapi.json lists them"}, 404)
        await (unknown if scope["path"].startswith("/api/") else dashboard)(scope, receive, send)

    app.router.default = elsewhere

    @app.exception_handler(FabriclensError)
    def refuse(_: Request, error: FabriclensError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, _STATUS.get(type(error), 400))

    @app.exception_handler(RequestValidationError)
    def refuse_parameters(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"error": describe_problems(error.errors())}, 422)

    return app
