"""Failures that a user can act on. Each is shown as one line, never as a traceback."""

from collections.abc import Mapping, Sequence
from typing import Any


class FabriclensError(Exception):
    """The message names the cause."""


class BadInputError(FabriclensError):
    """A file, record, setting or argument is wrong."""


class NotFoundError(FabriclensError):
    """No stored record matches what was asked for."""


class UnavailableError(FabriclensError):
    """A server, database or program cannot be used now; trying later may work."""


class BusyError(UnavailableError):
    """The server has more work than it can take; the same request will do later."""


class TooLargeError(BadInputError):
    """A request is over one of the server's limits."""


class DeniedError(FabriclensError):
    """The caller may not do this. The request itself may be fine."""


class UnknownCallerError(DeniedError):
    """There are no credentials, or they are not accepted."""


HTTP_STATUS: Mapping[type[FabriclensError], int] = {
    BadInputError: 400,
    UnknownCallerError: 401,
    DeniedError: 403,
    NotFoundError: 404,
    TooLargeError: 413,
    BusyError: 429,
    UnavailableError: 503,
}


def http_status(error: FabriclensError) -> int:
    return next((HTTP_STATUS[kind] for kind in type(error).__mro__ if kind in HTTP_STATUS), 400)


def describe_problems(problems: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's list of problems, as one line."""
    lines = []
    for problem in problems:
        message = str(problem["msg"]).removeprefix("Value error, ")
        names = [str(part) for part in problem["loc"] if part != "query"]
        lines.append(f"{names[-1]} {problem['input']!r}: {message}" if names else message)
    return "; ".join(lines)
