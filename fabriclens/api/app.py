"""The application: routes, and errors as `{"error": "one line"}`."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse

from fabriclens import __version__
from fabriclens.api.answers import answer_routes
from fabriclens.api.records import TooLargeError, record_routes
from fabriclens.model.errors import FabriclensError, NotFoundError, UnavailableError, describe_problems
from fabriclens.service.lens import Lens

_STATUS = {NotFoundError: 404, TooLargeError: 413, UnavailableError: 503}


def create_app(lens: Lens) -> FastAPI:
    app = FastAPI(title="fabriclens", version=__version__, summary="Why is my job slow?")
    app.include_router(record_routes(lens), prefix="/api/v1")
    app.include_router(answer_routes(lens), prefix="/api/v1")

    @app.get("/", include_in_schema=False)
    def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @app.exception_handler(FabriclensError)
    def refuse(_: Request, error: FabriclensError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, _STATUS.get(type(error), 400))

    @app.exception_handler(RequestValidationError)
    def refuse_parameters(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"error": describe_problems(error.errors())}, 422)

    return app
