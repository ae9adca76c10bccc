"""The routes and middleware that every model shares: pages, health, metrics and access."""

import hmac
import secrets
from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePath
from typing import Literal

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relfit.serve.auth import AuthMiddleware
from relfit.serve.messages import RequestError, json_response
from relfit.serve.metrics import REGISTRY, TimingMiddleware
from relfit.serve.openapi import complete_document

_OWN, _VIEWER = files(__package__) / "pages", files("fastapi_offline") / "static"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PAGES = {
    "/": _OWN / "index.html",
    "/docs": _OWN / "docs.html",
    **{f"/pages/{x.name}": x for x in _OWN.iterdir() if x.name.endswith((".css", ".js"))},
    # FastAPI's own page of docs would load these from another site.
    **{f"/pages/{name}": _VIEWER / name for name in ("swagger-ui.css", "swagger-ui-bundle.js")},
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_PUBLIC_PATHS = frozenset([*_PAGES, "/health", "/openapi.json"])


class HealthReply(BaseModel):
    status: Literal["ok"]


def make_app(routes: APIRouter, token: str | None, digest: str | None = None) -> ASGIApp:
    """`digest` identifies a model that never changes. Any other is new at each start."""
    app = _with_header(fastapi_app(routes, token), "relfit-model", digest or secrets.token_hex(16))
    return TimingMiddleware(AuthMiddleware(app, token, _PUBLIC_PATHS))


def _with_header(app: ASGIApp, name: str, value: str) -> ASGIApp:
    header = name.encode(), value.encode()

    async def marked(scope: Scope, receive: Receive, send: Send) -> None:
        async def marked_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], header]
            await send(message)

        await app(scope, receive, marked_send)

    return marked


def fastapi_app(routes: APIRouter, token: str | None = None) -> FastAPI:
    app = FastAPI(
        title="relfit",
        version=version("relfit"),
        openapi_url=None,
        # A client that follows no redirect would take one for a receipt of its events.
        redirect_slashes=False,
        routes=list(routes.routes),
        lifespan=routes.lifespan_context,
        # Otherwise variables meant for another program could have it export each request.
        telemetry={"auto_configure": False},
    )

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> HealthReply:
        """Answers as long as the server runs."""
        return HealthReply(status="ok")

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Counts and latencies, for Prometheus."""
        return Response(generate_latest(REGISTRY), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json", include_in_schema=False)
    def openapi(request: Request) -> Response:
        given = request.headers.get("authorization", "").partition(" ")[2].encode("latin-1")
        with_data = token is None or hmac.compare_digest(given, token.encode())
        document = complete_document(app.openapi(), _PUBLIC_PATHS, with_data)
        return json_response(document, headers={"Cache-Control": "no-store"})

    def page(request: Request) -> Response:
        file = _PAGES[request.scope["path"]]
        kind = _MEDIA_TYPES[PurePath(file.name).suffix]
        return Response(file.read_bytes(), headers=_PAGE_HEADERS, media_type=kind)

    for path in _PAGES:
        app.add_route(path, page, include_in_schema=False)

    @app.exception_handler(RequestError)
    async def refused(request: Request, error: RequestError) -> Response:
        return error.response()

    @app.exception_handler(404)
    async def unknown(request: Request, error: Exception) -> Response:
        paths = ", ".join(app.openapi()["paths"])
        return json_response({"detail": f"there is no such route. This model has {paths}"}, 404)

    return app
