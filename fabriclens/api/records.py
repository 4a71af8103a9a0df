"""Routes that take records in and give them back."""

import gzip
import io
import time
import zlib
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from fabriclens.model.errors import BadInputError
from fabriclens.model.queries import ExportQuery
from fabriclens.model.records import KINDS, Column, Type
from fabriclens.model.reports import Receipt
from fabriclens.service.lens import Lens

MOST_BODY_BYTES = 128 * 2**20
_JSON_TYPES: dict[Type, dict[str, Any]] = {
    Type.NAME: {"type": "string"},
    Type.TEXT: {"type": "string"},
    Type.TIME: {"type": ["number", "string"], "description": "Unix seconds, or ISO 8601 with a zone"},
    Type.INDEX: {"type": "integer", "minimum": 0},
    Type.COUNT: {"type": "number", "minimum": 0},
    Type.NUMBER: {"type": "number", "minimum": 0},
    Type.SHARE: {"type": "number", "minimum": 0, "maximum": 1},
}


class TooLargeError(BadInputError):
    def __init__(self) -> None:
        super().__init__(f"the body is over {MOST_BODY_BYTES // 2**20} MiB; send it in parts")


def record_routes(lens: Lens) -> APIRouter:
    routes = APIRouter(tags=["records"])

    @routes.post("/records", openapi_extra={"requestBody": _body_schema()})
    async def ingest(request: Request) -> Receipt:
        """Store `{KIND: [records]}`, optionally gzipped. What is not listed as rejected is on disk."""
        body, received = bytearray(), time.time()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BODY_BYTES:
                raise TooLargeError
        receipt = await run_in_threadpool(lambda: lens.ingest(_decode(bytes(body))))
        return receipt.model_copy(update={"received": received})

    @routes.get("/records/{kind}", response_class=StreamingResponse)
    def export(kind: str, query: Annotated[ExportQuery, Query()]) -> StreamingResponse:
        """The stored records of one kind, as CSV."""
        return StreamingResponse(lens.export(kind, query), media_type="text/csv; charset=utf-8")

    return routes


def _decode(body: bytes) -> dict[str, object]:
    try:
        if body[:2] == b"\x1f\x8b":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MOST_BODY_BYTES + 1)
        if len(body) > MOST_BODY_BYTES:
            raise TooLargeError
        decoded = orjson.loads(body)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInputError(f"the body is not valid gzip: {error}") from None
    except orjson.JSONDecodeError as error:
        raise BadInputError(f"the body is not valid JSON: {error}") from None
    if not isinstance(decoded, dict):
        raise BadInputError("the body must be an object: {KIND: [records]}")
    return decoded


def _body_schema() -> dict[str, Any]:
    def column_schema(column: Column) -> dict[str, Any]:
        return _JSON_TYPES[column.type] | ({"enum": list(column.choices)} if column.choices else {})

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
