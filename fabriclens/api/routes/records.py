"""Routes that take records in and give them back."""

import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse

from fabriclens.api.ingest import Ingest
from fabriclens.api.metrics import Metrics
from fabriclens.config.serve import LimitsConfig
from fabriclens.model.access import Node
from fabriclens.model.answers.reports import Receipt
from fabriclens.model.queries import ExportQuery
from fabriclens.model.records import KINDS, Column, Type
from fabriclens.service.backend import LocalBackend

MAX_BODY_BYTES = round(LimitsConfig().body_mb * 2**20)
_JSON_TYPES: dict[Type, dict[str, Any]] = {
    Type.NAME: {"type": "string"},
    Type.TEXT: {"type": "string"},
    Type.TIME: {"type": ["number", "string"]},
    Type.INDEX: {"type": "integer", "minimum": 0},
    Type.COUNT: {"type": "number", "minimum": 0},
    Type.NUMBER: {"type": "number", "minimum": 0},
    Type.SHARE: {"type": "number", "minimum": 0, "maximum": 1},
}


Take = Callable[[Request, Node | None], Awaitable[Receipt]]


def taking(backend: LocalBackend, limits: LimitsConfig, metrics: Metrics) -> Take:
    intake = Ingest(backend, limits)

    async def take(request: Request, node: Node | None) -> Receipt:
        received = time.time()
        receipt = await intake.take(request, node)
        metrics.note_receipt(receipt)
        receipt.received = received
        return receipt

    return take


def record_routes(backend: LocalBackend, limits: LimitsConfig, metrics: Metrics) -> APIRouter:
    routes, take = APIRouter(tags=["records"]), taking(backend, limits, metrics)

    @routes.post("/records", openapi_extra={"requestBody": _body_schema()})
    async def ingest(request: Request) -> Receipt:
        """Store `{KIND: [records]}`, optionally gzipped. What is not listed as rejected is on disk."""
        return await take(request, request.scope["fabriclens.caller"].node)

    @routes.get("/records/{kind}", response_class=StreamingResponse)
    def export(kind: str, query: Annotated[ExportQuery, Query()]) -> StreamingResponse:
        """The stored records of one kind, as CSV."""
        pieces = backend.export(kind, query)
        # Before the status goes out, so that a database that is down is reported as such.
        first = next(pieces, "")
        return StreamingResponse(itertools.chain([first], pieces), media_type="text/csv; charset=utf-8")

    return routes


def _body_schema() -> dict[str, Any]:
    def column_schema(column: Column) -> dict[str, Any]:
        schema = _JSON_TYPES[column.type] | {"description": column.description}
        return schema | ({"enum": list(column.choices)} if column.choices else {})

    kinds = {
        kind.name: {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {name: column_schema(column) for name, column in kind.columns.items()},
                "required": [name for name, column in kind.columns.items() if column.required],
            },
        }
        for kind in KINDS.values()
    }
    return {
        "required": True,
        "content": {"application/json": {"schema": {"type": "object", "properties": kinds}}},
    }
