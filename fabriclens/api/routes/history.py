"""Routes that back up and restore episodes, incidents and silences."""

import itertools
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from fabriclens.model.answers.history import History, Restored
from fabriclens.model.queries import WindowQuery
from fabriclens.recordings.history_file import history_text
from fabriclens.service.backend import LocalBackend


def history_routes(backend: LocalBackend) -> APIRouter:
    routes = APIRouter(prefix="/history", tags=["records"])

    @routes.get("", response_class=StreamingResponse)
    def history(query: Annotated[WindowQuery, Query()]) -> StreamingResponse:
        """Episodes, incidents and silences. Each line is a body to restore."""
        lines = history_text(backend.history(query))
        # Before the status goes out, so that a failure is reported as such.
        first = next(lines, "")
        return StreamingResponse(itertools.chain([first], lines), media_type="application/x-ndjson")

    @routes.post("")
    def restore(history: History) -> Restored:
        """Store a part of an exported history. A repeat changes nothing."""
        return backend.restore(history)

    return routes
