"""Parses requests within limits on their size, and writes JSON responses."""

import json
from functools import cache
from typing import Any, TypeVar, get_origin
from urllib.parse import parse_qsl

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
        fields: dict[str, str] | None = None,
        headers: dict[str, str] | None = None,
    ):
        self._status, self._headers = status, headers
        self._body: Row = {"detail": detail}
        if index is not None:
            self._body = {"detail": f"row {index + 1:,}: {detail}", "index": index}
        if fields is not None:
            self._body["fields"] = fields

    def response(self) -> Response:
        return json_response(self._body, self._status, self._headers)


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """A JSON response. It is faster than FastAPI's encoder, and can escape lone surrogates."""
    return Response(json.dumps(value, allow_nan=False), status, headers, "application/json")


class NoQuery(BaseModel):
    """The query of a route that takes no parameters."""


def query_schema(fields: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI text for a query string that `read_query` reads."""
    schema = fields.model_json_schema()
    required = schema.get("required", ())
    parameters = [
        {"name": name, "in": "query", "required": name in required, "schema": own}
        | {"description": own.get("description", "")}
        | ({"example": own["examples"][0]} if "examples" in own else {})
        for name, own in schema["properties"].items()
    ]
    return {"parameters": sorted(parameters, key=lambda parameter: not parameter["required"])}


def read_query(request: Request, fields: type[Params]) -> Params:
    """Validate a query string in one call. FastAPI's way takes longer than recommending.

    A field that is a list may be repeated. An unknown parameter is refused.
    """
    is_list, given = _lists_among(fields), dict[str, Any]()
    try:
        pairs = parse_qsl(request.scope["query_string"].decode(), True, errors="strict")
    except UnicodeError:
        raise RequestError(422, "the query must be percent-encoded UTF-8") from None
    for name, value in pairs:
        if name not in is_list:
            known = ", ".join(is_list) or "none"
            raise RequestError(422, f"{name!r:.80} is no parameter of this route. It takes {known}")
        if is_list[name]:
            given.setdefault(name, []).append(value)
        elif name in given:
            raise RequestError(422, f"{name}: it may be given only once")
        else:
            given[name] = value
    try:
        return fields.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise RequestError(422, f"{first['loc'][0]}: {first['msg']}") from None


@cache
def _lists_among(fields: type[BaseModel]) -> dict[str, bool]:
    return {name: get_origin(own.annotation) is list for name, own in fields.model_fields.items()}


def rows_schema(row: Any, example: Row) -> dict[str, Any]:
    """The OpenAPI text for a body that `read_rows` reads."""
    schema = {"type": "array", "items": TypeAdapter(row).json_schema(), "maxItems": MAX_ROWS}
    content = {"application/json": {"schema": schema, "example": [example]}}
    return {"requestBody": {"required": True, "content": content}}


async def read_json(request: Request) -> Any:
    """A body's JSON, whatever content type it claims."""
    body = await read_body(request)
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RequestError(400, f"the body is not JSON: {error}") from None


async def read_rows(request: Request) -> list[Row]:
    """The objects in a body's JSON list."""
    rows = await read_json(request)
    if not isinstance(rows, list):
        raise RequestError(422, "the body must be a list of objects, even for one row: [{...}]")
    if len(rows) > MAX_ROWS:
        raise RequestError(413, f"a batch may have {MAX_ROWS:,} rows, not {len(rows):,}. Split it.")
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise RequestError(422, "it must be an object", index=index)
    return rows


async def read_body(request: Request) -> bytearray:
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
