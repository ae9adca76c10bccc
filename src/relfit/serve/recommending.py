"""The routes of a recommender."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from relfit.errors import DataError
from relfit.recommend import Recommender
from relfit.recommend.events.batch import EventFields, event_from_json
from relfit.recommend.state.ids import MAX_ID_LENGTH, Id
from relfit.serve import messages, metrics
from relfit.serve.group_commit import GroupCommitter
from relfit.serve.journaled import JournaledRecommender, WriteRequest
from relfit.serve.messages import ERROR_RESPONSES, RequestError, Row, json_response

MAX_ITEMS = 1_000
_FIELDS = EventFields("user", "item", "time", "rating", min_rating=None)
_GAUGES = ("events", "users", "items", "recall", "popularity")
_IDEMPOTENCY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any text. A batch that is sent again with its key counts once.",
    "schema": {"type": "string"},
}


class EventBody(BaseModel):
    user: Id
    item: Id
    time: float | str | None = Field(None, description="Events count in the order received.")


class EventsReply(BaseModel):
    accepted: int
    repeat: bool = Field(description="Whether this batch had been learned already.")


class RecommendationQuery(BaseModel):
    user: str = Field(max_length=MAX_ID_LENGTH, description="Known or not.")
    n: int = Field(10, ge=1, le=MAX_ITEMS)
    seen: bool = Field(False, description="Allow the user's own items.")


class Recommendation(BaseModel):
    item: Id
    score: float


def routes(journaled: JournaledRecommender) -> APIRouter:
    model, committer = journaled.model, GroupCommitter(journaled)
    router = APIRouter(lifespan=committer.running, responses=ERROR_RESPONSES)
    _compile_kernels(model)
    for name in _GAUGES:
        metrics.STATS.labels(name).set_function(partial(lambda name: model.stats()[name], name))

    query = messages.query_schema(RecommendationQuery)

    @router.get("/recommendations", response_model=list[Recommendation], openapi_extra=query)
    async def recommendations(request: Request) -> Response:
        """A user's best items, the best first. An unknown user gets popular ones."""
        params = messages.read_query(request, RecommendationQuery)
        await committer.model_is_free.wait()
        listed = model.recommend(params.user, params.n, params.seen)
        return json_response([{"item": item, "score": score} for item, score in listed])

    body = messages.rows_schema(EventBody, {"user": "ann", "item": "tea"})

    @router.post(
        "/events",
        response_model=EventsReply,
        openapi_extra=body | {"parameters": [_IDEMPOTENCY_HEADER]},
    )
    async def events(request: Request) -> Response:
        """Learn a batch of events, in order. It answers once they are safe on disk."""
        pairs = [_pair(row, index) for index, row in enumerate(await messages.read_rows(request))]
        key = request.headers.get("idempotency-key") or None
        outcome = await committer.submit(WriteRequest(pairs, key))
        if outcome == "conflict":
            raise RequestError(
                409, "this Idempotency-Key came with other events before. Use a new key."
            )
        return json_response({"accepted": len(pairs), "repeat": outcome == "repeat"})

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
        return event_from_json(row, _FIELDS)[:2]
    except DataError as error:
        raise RequestError(422, str(error), index=index) from None


def _compile_kernels(model: Recommender) -> None:
    """Run a scratch model with the same ranker, so that no request waits for the compiler."""
    scratch = Recommender(model=model._grid.settings.model)
    scratch.learn_many([(1, 1), (1, 2), (2, 1)])
    scratch.recommend(2)
    scratch.recommend(3)
