"""The routes of a recommender. All run on the event loop, between the steps of its one writer."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from relfit.errors import DataError
from relfit.recommend import Recommender
from relfit.recommend.changes import Change
from relfit.recommend.events.batch import event_from_json
from relfit.recommend.state.catalog import checked_item
from relfit.recommend.state.ids import Id
from relfit.serve import messages, metrics
from relfit.serve import recommender_schemas as schemas
from relfit.serve.following import TopicFollower
from relfit.serve.group_commit import STEP_ROWS, GroupCommitter, in_turns
from relfit.serve.journaled import JournaledRecommender, WriteRequest
from relfit.serve.messages import NoQuery, RequestError, Row, json_response
from relfit.serve.recall_history import RecallHistory

_GAUGES = ("events", "rejected", "users", "items", "recall", "popularity")

_Handler = Callable[[Any, Request], Awaitable[Any]]


def routes(journaled: JournaledRecommender, follower: TopicFollower | None = None) -> APIRouter:
    model = journaled.model
    recall = RecallHistory(model.stats)
    committer = GroupCommitter(journaled, recall.sample)

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        async with committer.running(), follower.running(committer) if follower else nullcontext():
            yield

    router = APIRouter(lifespan=lifespan)
    _add_lists(router, model)
    _add_changes(router, model, committer)
    _add_lookups(router, model)
    _add_status(router, model, recall, follower)
    return router


def compile_kernels(model: Recommender) -> None:
    """Run a scratch model with the same ranker, so that no request waits for the compiler."""
    scratch = Recommender(model=model._grid.settings.model)
    scratch.learn_many([(1, 1), (1, 2), (2, 1), (3, 2)])
    scratch.set_items([{"item": 2, "shelf": 1}])
    for filters in {}, {"where": {"shelf": 1}}, {"among": [2], "exclude": [1]}:
        scratch.recommend(2, **filters)
        scratch.recommend(4, **filters)
        scratch.similar(1, **filters)
    scratch.merge(3, 2)
    scratch.forget(2)


def _add_lists(router: APIRouter, model: Recommender) -> None:
    listed = list[schemas.Recommendation]

    @_route(router, "GET /recommendations", schemas.RecommendationQuery, listed)
    async def recommendations(query: schemas.RecommendationQuery, request: Request) -> list[Row]:
        """A user's best items, the best first. An unknown user gets popular ones."""
        return _scored(model.recommend(query.user, query.n, query.seen, **_filters(query)))

    @_route(router, "GET /similar", schemas.SimilarQuery, listed)
    async def similar(query: schemas.SimilarQuery, request: Request) -> list[Row]:
        """The items that go with this one, the best first."""
        return _scored(model.similar(query.item, query.n, **_filters(query)))


def _add_changes(router: APIRouter, model: Recommender, committer: GroupCommitter) -> None:
    # With no weights too the key is read, so that a return is refused, not learned as a sale.
    fields = replace(model._fields(), kind="kind")
    example = {"user": "ann", "item": "tea"} | ({"kind": fields.kinds[0]} if fields.kinds else {})

    async def commit(request: Request, change: Change) -> Row:
        key = request.headers.get("idempotency-key") or None
        if (outcome := await committer.submit(WriteRequest(change, key))) == "conflict":
            reason = "this Idempotency-Key came with another change before. Use a new key."
            raise RequestError(409, reason)
        return {"repeat": outcome == "repeat"}

    async def commit_rows(request: Request, op: str, check: Callable[[Row], Any]) -> Row:
        rows = await messages.read_rows(request)
        await in_turns(_check_in_place(rows, check))
        return {"accepted": len(rows)} | await commit(request, {"op": op, "rows": rows})

    body = messages.rows_schema(schemas.EventBody, example)

    @_route(router, "POST /events", NoQuery, schemas.BatchReply, body)
    async def events(query: NoQuery, request: Request) -> Row:
        """Learn a batch of events. It answers once they are safe on disk."""
        return await commit_rows(request, "events", partial(event_from_json, fields=fields))

    body = messages.rows_schema(schemas.ItemBody, {"item": "tea", "category": "drinks"})

    @_route(router, "PUT /items", NoQuery, schemas.BatchReply, body)
    async def set_items(query: NoQuery, request: Request) -> Row:
        """Add items, set their attributes, and hide or show them."""
        return await commit_rows(request, "items", checked_item)

    @_route(router, "POST /users/merge", schemas.MergeQuery, schemas.ChangeReply)
    async def merge(query: schemas.MergeQuery, request: Request) -> Row:
        """Give a visitor's history to the user as whom they have logged in."""
        return await commit(request, {"op": "merge", "visitor": query.visitor, "user": query.user})

    @_route(router, "DELETE /users", schemas.UserQuery, schemas.ChangeReply)
    async def forget(query: schemas.UserQuery, request: Request) -> Row:
        """Erase a user from the model at once, and from its files at the next checkpoint."""
        return await commit(request, {"op": "forget", "user": query.user})


def _add_lookups(router: APIRouter, model: Recommender) -> None:
    @_route(router, "GET /users", schemas.HistoryQuery, schemas.UserReply)
    async def user(query: schemas.HistoryQuery, request: Request) -> Row:
        """Whether a user is known, and their latest events."""
        known, events = model._grid.users.find(query.user) is not None, model.history(query.user)
        return {
            "user": query.user,
            "known": known,
            "count": len(events),
            "items": events[: query.n],
        }

    @_route(router, "GET /items", schemas.ItemsQuery, list[schemas.ItemReply])
    async def items(query: schemas.ItemsQuery, request: Request) -> list[Row]:
        """The attributes of the items named, in that order, or else of all items."""
        page = slice(query.offset, query.offset + query.n)
        if query.item:
            named = (_item_reply(item, model.get_items([item])) for item in query.item)
            return [reply for reply in named if query.hidden in (None, reply["hidden"])][page]
        if query.hidden is None:
            rows = model.get_items(model._grid.items.ids[page])
        else:
            rows = model.get_items(hidden=query.hidden)[page]
        return [_item_reply(row["item"], [row]) for row in rows]


def _add_status(
    router: APIRouter, model: Recommender, recall: RecallHistory, follower: TopicFollower | None
) -> None:
    for name in _GAUGES:
        metrics.STATS.labels(name).set_function(partial(lambda name: model.stats()[name], name))
    metrics.FOLLOWING.set_function(lambda: follower is not None and follower.error is None)

    @_route(router, "GET /stats", NoQuery, schemas.StatsReply)
    async def stats(query: NoQuery, request: Request) -> Row:
        """Counts, the recall at 10 over the latest events beside popularity's, and the load."""
        figures = {name: value for name, value in model.stats().items() if name != "position"}
        return figures | {"topic": follower and {"name": follower.name, "error": follower.error}}

    @_route(router, "GET /recall", NoQuery, list[schemas.RecallPoint])
    async def recall_over_time(query: NoQuery, request: Request) -> list[Row]:
        """The recall of /stats since the server started, the oldest first."""
        return recall.points()

    @_route(router, "GET /model", NoQuery, schemas.RecommenderDescription)
    async def description(query: NoQuery, request: Request) -> Row:
        """What is being served: its settings, and the attributes of its items."""
        settings = {"weights": None} | model._grid.settings.arguments()
        return {"kind": "recommender", **settings, "attributes": model.attributes()}


def _route(
    router: APIRouter, route: str, query: type[BaseModel], reply: Any, body: Row | None = None
) -> Callable[[_Handler], None]:
    """Add a handler, which is given its checked query, and declare its reply and its refusals."""
    method, path = route.split()
    declared, statuses = messages.query_schema(query) | (body or {}), [400, 422]
    if method != "GET":
        declared["parameters"].append(schemas.IDEMPOTENCY_HEADER)
        statuses += [409, 429, 507, *([413] if body else [])]

    def add(handler: _Handler) -> None:
        async def endpoint(request: Request) -> Response:
            try:
                return json_response(await handler(messages.read_query(request, query), request))
            except DataError as error:
                raise RequestError(422, str(error)) from None

        router.add_api_route(
            path,
            endpoint,
            methods=[method],
            name=handler.__name__,
            description=handler.__doc__,
            response_model=reply,
            responses=schemas.refusals(*sorted(statuses)),
            openapi_extra=declared,
        )

    return add


def _filters(query: schemas.ListQuery) -> dict[str, Any]:
    where: dict[str, list[str]] = {}
    for condition in query.where:
        name, colon, value = condition.partition(":")
        if not colon:
            rule = "write ATTRIBUTE:VALUE, such as category:tea"
            raise RequestError(422, f"where: {rule}, not {condition!r:.80}")
        where.setdefault(name, []).append(value)
    given = {"exclude": query.exclude, "among": query.among, "where": where, "offset": query.offset}
    return {name: value for name, value in given.items() if value}


def _scored(listed: list[tuple[Id, float]]) -> list[Row]:
    return [{"item": item, "score": score} for item, score in listed]


def _check_in_place(rows: list[Any], check: Callable[[Row], Any]) -> Iterator[None]:
    for index, row in enumerate(rows):
        try:
            rows[index] = check(row)
        except DataError as error:
            raise RequestError(422, str(error), index=index) from None
        if not index % STEP_ROWS:
            yield


def _item_reply(item: Id, found: list[Row]) -> Row:
    attributes = found[0] if found else {}
    item, hidden = attributes.pop("item", item), attributes.pop("hidden", False)
    return {"item": item, "known": bool(found), "hidden": hidden, "attributes": attributes}
