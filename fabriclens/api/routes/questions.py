"""One route for each question, made from its record."""

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query, Request

from fabriclens.api.middleware import caller_in
from fabriclens.model.questions.backend import QUESTIONS
from fabriclens.model.questions.declaration import API_PREFIX, Question
from fabriclens.service.access.authorization import AuthorizedBackend
from fabriclens.service.backend import LocalBackend


def question_routes(backend: LocalBackend) -> APIRouter:
    routes = APIRouter(prefix=API_PREFIX)
    for question in QUESTIONS:
        routes.add_api_route(
            question.path,
            _endpoint(backend, question),
            methods=[question.method],
            name=question.operation,
            description=question.description,
            tags=[question.tag],
        )
    return routes


def _endpoint(backend: LocalBackend, question: Question[..., Any]) -> Callable[..., Awaitable[Any]]:
    # What agents may ask, all nodes ask at once. They wait in lines of their own, and keep no other waiting.
    lines: dict[bool, CapacityLimiter] = defaultdict(partial(CapacityLimiter, 1))

    async def endpoint(http: Request, **arguments: Any) -> Any:
        caller = caller_in(http)
        # A user's question, or one about the past, is no health check and must delay none.
        is_check = caller.role != "user" and getattr(arguments.get("query"), "at", None) is None
        ask = partial(AuthorizedBackend(backend, caller).answer, question, **arguments)
        return await to_thread.run_sync(ask, limiter=lines[is_check] if "agent" in question.roles else None)

    # FastAPI learns the parameters and the answer's type from the signature.
    parameters = [inspect.signature(endpoint).parameters["http"]]
    for declared in question.signature.parameters.values():
        in_url = question.method == "GET" and declared.annotation is not str
        parameters.append(
            declared.replace(annotation=Annotated[declared.annotation, Query()]) if in_url else declared
        )
    vars(endpoint)["__signature__"] = question.signature.replace(parameters=parameters)
    return endpoint
