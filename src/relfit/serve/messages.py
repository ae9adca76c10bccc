"""Parses requests within limits on their size, and writes JSON responses."""

import json
from typing import Any, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect

MAX_BYTES = 16_000_000
MAX_ROWS = 100_000

Row = dict[str, Any]
Params = TypeVar("Params", bound=BaseModel)


class ErrorBody(BaseModel):
    detail: str
    index: int | None = Field(None, description="The bad row's place in the list, from 0.")


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "Refused. Nothing has changed."}
}


class RequestError(Exception):
    """An error response to a request that has changed nothing."""

    def __init__(
        self,
        status: int,
        detail: str,
        *,
        index: int | None = None,
        headers: dict[str, str] | None = None,
    ):
        self._status, self._headers = status, headers
        self._body: Row = {"detail": detail}
        if index is not None:
            self._body = {"detail": f"row {index + 1:,}: {detail}", "index": index}

    def response(self) -> Response:
        return json_response(self._body, self._status, self._headers)


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """A JSON response. It is faster than FastAPI's encoder, and can escape lone surrogates."""
    return Response(json.dumps(value, allow_nan=False), status, headers, "application/json")


def query_schema(fields: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI text for a query string that `read_query` reads."""
    schema = fields.model_json_schema()
    parameters = [
        {"name": name, "in": "query", "required": name in schema["required"], "schema": own}
        | {"description": own.get("description", "")}
        for name, own in schema["properties"].items()
    ]
    return {"parameters": parameters}


def read_query(request: Request, fields: type[Params]) -> Params:
    """Validate a query string in one call. FastAPI's way takes longer than recommending."""
    try:
        return fields.model_validate(dict(request.query_params))
    except ValidationError as error:
        first = error.errors()[0]
        raise RequestError(422, f"{first['loc'][-1]}: {first['msg']}") from None


def rows_schema(row: Any, example: Row) -> dict[str, Any]:
    """The OpenAPI text for a body that `read_rows` reads."""
    schema = {"type": "array", "items": TypeAdapter(row).json_schema(), "maxItems": MAX_ROWS}
    content = {"application/json": {"schema": schema, "example": [example]}}
    return {"requestBody": {"required": True, "content": content}}


async def read_rows(request: Request) -> list[Row]:
    """The objects in a body's JSON list, whatever content type it claims."""
    body = await _body(request)
    try:
        rows = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RequestError(400, f"the body is not JSON: {error}") from None
    if not isinstance(rows, list):
        raise RequestError(422, "the body must be a list of objects, even for one row: [{...}]")
    if len(rows) > MAX_ROWS:
        raise RequestError(413, f"a batch may have {MAX_ROWS:,} rows, not {len(rows):,}. Split it.")
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise RequestError(422, "it must be an object", index=index)
    return rows


async def _body(request: Request) -> bytearray:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= MAX_BYTES:
        try:
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BYTES:
                    break
            else:
                return body
        except ClientDisconnect:
            raise RequestError(400, "the body was cut short") from None
    raise RequestError(413, f"a body may have {MAX_BYTES:,} bytes. Split the batch.")
