"""The queries, bodies and replies of a recommender's routes, as OpenAPI shows them."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from relfit.recommend.state.ids import MAX_ID_LENGTH, Id
from relfit.serve.messages import ErrorBody

MAX_ITEMS = 1_000
MAX_OFFSET = 10_000

_IdText = Annotated[str, Field(max_length=MAX_ID_LENGTH)]
_Length = Annotated[int, Field(ge=1, le=MAX_ITEMS, description="How many items, at most.")]
_Scalar = str | bool | int | float

IDEMPOTENCY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any text. A change that is sent again with its key counts once.",
    "schema": {"type": "string"},
}
_REFUSALS = {
    400: "The body is not JSON, or (in plain text) the URL is over 64 kB.",
    409: "The Idempotency-Key came with another change before.",
    413: "The body is over 16 MB, or has over 100,000 rows.",
    422: "A parameter is unknown, or it or a row is not valid.",
    429: "Too many changes are waiting. Send this one again later.",
    507: "The journal cannot be written. Nothing has changed.",
}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    plain: dict[int, Any] = {400: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
    return {
        status: {"model": ErrorBody, "description": _REFUSALS[status], **plain.get(status, {})}
        for status in statuses
    }


class ListQuery(BaseModel):
    n: _Length = 10
    offset: int = Field(0, ge=0, le=MAX_OFFSET, description="How many of the best to skip.")
    exclude: list[_IdText] = Field([], description="Leave this item out. Repeatable.")
    among: list[_IdText] = Field([], description="Choose among these items alone. Repeatable.")
    where: list[str] = Field(
        [],
        description="ATTRIBUTE:VALUE, such as category:tea. Repeatable: an item must match every "
        "attribute named, in any one of its values.",
    )


class RecommendationQuery(ListQuery):
    user: _IdText = Field(description="Known or not.", examples=["ann"])
    seen: bool = Field(False, description="Allow the user's own items.")


class SimilarQuery(ListQuery):
    item: _IdText = Field(description="Known or not.", examples=["tea"])


class UserQuery(BaseModel):
    user: _IdText = Field(description="Known or not.", examples=["ann"])


class HistoryQuery(UserQuery):
    n: _Length = 50


class MergeQuery(BaseModel):
    visitor: _IdText = Field(description="The id before logging in.", examples=["cookie-17"])
    user: _IdText = Field(
        min_length=1, description="The id after it. Known or not.", examples=["ann"]
    )


class ItemsQuery(BaseModel):
    item: list[_IdText] = Field([], description="Known or not. Repeatable.", examples=[["tea"]])
    hidden: bool | None = Field(None, description="Only items that are hidden, or that are not.")
    n: _Length = MAX_ITEMS
    offset: int = Field(0, ge=0, description="How many to skip.")


class EventBody(BaseModel):
    user: Id
    item: Id
    time: float | str | None = Field(None, description="A number, or a timestamp in ISO 8601.")
    kind: str | None = Field(None, description="For a model with weights: one of their names.")


class ItemBody(BaseModel):
    """Any other key is an attribute. One that is left out stays, and null removes it."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _Scalar | list[_Scalar] | None]

    item: Id
    hidden: bool = Field(False, description="Keep it out of every list. If left out, it stays.")


class ChangeReply(BaseModel):
    repeat: bool = Field(description="Whether its Idempotency-Key had made this change already.")


class BatchReply(ChangeReply):
    accepted: int = Field(description="The number of rows.")


class Recommendation(BaseModel):
    item: Id
    score: float


class HistoryEvent(BaseModel):
    item: Id
    time: float | None
    kind: str | None


class UserReply(BaseModel):
    user: str
    known: bool
    count: int = Field(description="How many of the user's events the model remembers.")
    items: list[HistoryEvent] = Field(description="The latest of them, the latest first.")


class ItemReply(BaseModel):
    item: Id
    known: bool
    hidden: bool
    attributes: dict[str, _Scalar | list[_Scalar]]


class RecallFigures(BaseModel):
    events: int = Field(description="All that the model has learned.")
    tested: int = Field(description="How many of the latest the recalls are over.")
    recall: float = Field(description="The share whose item was in its user's top 10.")
    popularity: float = Field(description="The same, for a list of the most popular items.")


class RecallPoint(RecallFigures):
    time: float = Field(description="In seconds since 1970.")


class TopicStatus(BaseModel):
    name: str
    error: str | None = Field(description="Why its events are not being learned, if they are not.")


class StatsReply(RecallFigures):
    users: int
    items: int
    rejected: int = Field(description="The bad rows of streams, which were set aside.")
    load: list[list[int]] = Field(description="The events of each worker, by row of the grid.")
    topic: TopicStatus | None = Field(description="The Kafka topic that the server follows.")


class RecommenderDescription(BaseModel):
    """The other keys are the arguments of `Recommender`."""

    model_config = ConfigDict(extra="allow")

    kind: str
    weights: dict[str, float] | None = Field(description="For each kind of event.")
    attributes: dict[str, list[str]] = Field(description="Each one's 100 commonest values.")
