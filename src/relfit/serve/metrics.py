"""Prometheus metrics. A process serves one model, so there is one registry."""

from functools import cache
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

PREDICTIONS = Counter("relfit_predictions", "Rows scored.", registry=REGISTRY)
STATS = Gauge("relfit_recommender", "The numbers of /stats.", ["stat"], registry=REGISTRY)
FOLLOWING = Gauge("relfit_following", "1 while a Kafka topic is being learned.", registry=REGISTRY)
_SECONDS = Histogram(
    "relfit_request_seconds",
    "The time taken to answer.",
    ["route", "status"],
    buckets=[0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10],
    registry=REGISTRY,
)
_seconds_of = cache(_SECONDS.labels)


class TimingMiddleware:
    """Times each request, by its route. A path that is no route never becomes a label."""

    def __init__(self, app: ASGIApp):
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = perf_counter()

        async def timed_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope["path"] if "endpoint" in scope else "other"
                _seconds_of(route, message["status"]).observe(perf_counter() - start)
            await send(message)

        await self._app(scope, receive, timed_send)
