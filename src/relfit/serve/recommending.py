"""The routes of a recommender."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from relfit.errors import DataError
from relfit.recommend import Recommender
from relfit.recommend.events import Fields, event_of
from relfit.recommend.ids import LONGEST, Id
from relfit.serve import metrics
from relfit.serve.durable import Durable, Submission
from relfit.serve.intake import Intake
from relfit.serve.messages import (
    REFUSALS,
    Refusal,
    Row,
    query_of,
    reply,
    rows_of,
    takes_query,
    takes_rows,
)

MAX_ITEMS = 1_000
_FIELDS = Fields("user", "item", "time", "rating", min_rating=None)
_GAUGES = ("events", "users", "items", "recall", "popularity")
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any text. A batch that is sent again with its key counts once.",
    "schema": {"type": "string"},
}


class Event(BaseModel):
    user: Id
    item: Id
    time: float | str | None = Field(None, description="Events count in the order received.")


class Receipt(BaseModel):
    accepted: int
    repeat: bool = Field(description="Whether this batch had been learned already.")


class Question(BaseModel):
    user: str = Field(max_length=LONGEST, description="Known or not.")
    n: int = Field(10, ge=1, le=MAX_ITEMS)
    seen: bool = Field(False, description="Allow the user's own items.")


class Recommendation(BaseModel):
    item: Id
    score: float


def routes(durable: Durable) -> APIRouter:
    model, intake = durable.model, Intake(durable)
    router = APIRouter(lifespan=intake.running, responses=REFUSALS)
    _compile_kernels(model)
    for name in _GAUGES:
        metrics.STATS.labels(name).set_function(partial(lambda name: model.stats()[name], name))

    asks = takes_query(Question)

    @router.get("/recommendations", response_model=list[Recommendation], openapi_extra=asks)
    async def recommendations(request: Request) -> Response:
        """A user's best items, the best first. An unknown user gets popular ones."""
        asked = query_of(request, Question)
        await intake.model_is_free.wait()
        listed = model.recommend(asked.user, asked.n, asked.seen)
        return reply([{"item": item, "score": score} for item, score in listed])

    body = takes_rows(Event, {"user": "ann", "item": "tea"})

    @router.post("/events", response_model=Receipt, openapi_extra=body | {"parameters": [_KEY]})
    async def events(request: Request) -> Response:
        """Learn a batch of events, in order. It answers once they are safe on disk."""
        pairs = [_pair(row, index) for index, row in enumerate(await rows_of(request))]
        key = request.headers.get("idempotency-key") or None
        outcome = await intake.submit(Submission(pairs, key))
        if outcome == "conflict":
            raise Refusal(409, "this Idempotency-Key came with other events before. Use a new key.")
        return reply({"accepted": len(pairs), "repeat": outcome == "repeat"})

    @router.get("/stats")
    def stats() -> dict[str, Any]:
        """Counts, the recall at 10 over the latest events beside popularity's, and the load."""
        return {name: value for name, value in model.stats().items() if name != "position"}

    @router.get("/model")
    async def description() -> dict[str, Any]:
        """What is being served."""
        return {"kind": "recommender", **model._grid.settings.arguments()}

    return router


def _pair(row: Row, index: int) -> tuple[Id, Id]:
    try:
        return event_of(row, _FIELDS)[:2]
    except DataError as error:
        raise Refusal(422, str(error), index=index) from None


def _compile_kernels(model: Recommender) -> None:
    """On a model of the same kind, so that no request waits for the compiler."""
    scratch = Recommender(model=model._grid.settings.model)
    scratch.learn_many([(1, 1), (1, 2), (2, 1)])
    scratch.recommend(2)
    scratch.recommend(3)
