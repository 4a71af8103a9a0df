"""One time limit for all the queries that answer a question."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fabriclens.model.errors import UnavailableError

MAX_QUERY_S = 900.0
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    token = _deadline.set(None if seconds is None else time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float:
    """For the next query. Raises if there are none."""
    if (deadline := _deadline.get()) is None:
        return MAX_QUERY_S
    if (left := deadline - time.monotonic()) <= 0:
        raise overdue()
    return left


def overdue() -> UnavailableError:
    return UnavailableError("the answer took longer than limits.query_s allows; ask about a shorter time")
