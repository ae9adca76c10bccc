"""The routes and middleware that every model shares: pages, health, metrics and access."""

from importlib.metadata import version
from importlib.resources import files

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp

from relfit.serve.auth import AuthMiddleware
from relfit.serve.messages import RequestError, json_response
from relfit.serve.metrics import REGISTRY, TimingMiddleware

# FastAPI's own page of docs would load its scripts from another site.
_PAGES = {
    "/": ("status.html", "text/html"),
    "/docs": ("docs.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/common.js": ("common.js", "text/javascript"),
    "/status.js": ("status.js", "text/javascript"),
    "/docs.js": ("docs.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_PUBLIC_PATHS = frozenset([*_PAGES, "/health", "/openapi.json"])


def make_app(routes: APIRouter, token: str | None) -> ASGIApp:
    return TimingMiddleware(AuthMiddleware(fastapi_app(routes), token, _PUBLIC_PATHS))


def fastapi_app(routes: APIRouter) -> FastAPI:
    app = FastAPI(
        title="relfit",
        version=version("relfit"),
        docs_url=None,
        redoc_url=None,
        # A client that follows no redirect would take one for a receipt of its events.
        redirect_slashes=False,
        routes=list(routes.routes),
        lifespan=routes.lifespan_context,
        # Otherwise variables meant for another program could have it export each request.
        telemetry={"auto_configure": False},
    )

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers as long as the server runs."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Counts and latencies, for Prometheus."""
        return Response(generate_latest(REGISTRY), media_type=CONTENT_TYPE_LATEST)

    async def page(request: Request) -> Response:
        name, kind = _PAGES[request.scope["path"]]
        content = (files(__package__) / "pages" / name).read_bytes()
        return Response(content, headers=_PAGE_HEADERS, media_type=kind)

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
