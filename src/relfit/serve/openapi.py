"""The OpenAPI document: FastAPI's own, with what the middleware adds to every route."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

from relfit.serve.messages import ErrorBody

_WITHOUT_DATA = "x-without-data"
_ERROR = {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}}
_NO_TOKEN = {"description": "The server has a token, and this is not it.", "content": _ERROR}
_FOREIGN = {
    "description": "The server has no token, and the Host or the Origin is another site's.",
    "content": _ERROR,
}
_BEARER = {
    "type": "http",
    "scheme": "bearer",
    "description": "The server's RELFIT_TOKEN. A server on loopback may have none.",
}


def told_with_token(full: dict[str, Any], plain: dict[str, Any]) -> dict[str, Any]:
    """Parts of a route that tell of the model. Callers who lack the token see `plain` instead."""
    return full | {_WITHOUT_DATA: plain}


def request_body(
    schema: Any, example: Any, plain_schema: Any, media_type: str = "application/json"
) -> dict[str, Any]:
    def body(**content: Any) -> dict[str, Any]:
        return {"requestBody": {"required": True, "content": {media_type: content}}}

    return told_with_token(body(schema=schema, example=example), body(schema=plain_schema))


def complete_document(
    generated: dict[str, Any], public_paths: Collection[str], with_data: bool
) -> dict[str, Any]:
    document = deepcopy(generated)
    components = document.setdefault("components", {})
    components["securitySchemes"] = {"token": _BEARER}
    components.setdefault("schemas", {}).setdefault("ErrorBody", ErrorBody.model_json_schema())
    for path, methods in document["paths"].items():
        for operation in methods.values():
            plain = operation.pop(_WITHOUT_DATA, {})
            operation |= {} if with_data else plain
            operation["responses"]["403"] = _FOREIGN
            if path not in public_paths:
                operation["security"] = [{"token": []}]
                operation["responses"]["401"] = _NO_TOKEN
            operation["responses"] = dict(sorted(operation["responses"].items()))
    return document
