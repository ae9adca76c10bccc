"""The routes of a regression."""

import math
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field, TypeAdapter

from relfit.errors import DataError, suggest
from relfit.formula.design import require_columns
from relfit.regression import Regression
from relfit.regression.classes import ClassModel
from relfit.regression.explanation.cases import CaseError, ExplainedCase, explain_case
from relfit.regression.explanation.differences import Differences
from relfit.regression.explanation.effects import EffectList, TermEffect
from relfit.regression.explanation.inputs import InputSet
from relfit.serve import description, messages, metrics
from relfit.serve.description import MAX_LISTED, RegressionDescription, matching
from relfit.serve.messages import ErrorBody, NoQuery, RequestError, Row, query_schema, read_query
from relfit.serve.openapi import request_body, told_with_token
from relfit.serve.scoring import scored_or_blamed
from relfit.serve.typed_text import read_typed
from relfit.serve.uploads import ReadingQuery, example_file, score_file

# Pydantic writes a number that is not finite as null, here and for any route that returns a value.
_Prediction = float | dict[str, float] | None
_PREDICTIONS = TypeAdapter(list[_Prediction])
_REFUSALS = {
    400: "The body is cut short, or is not JSON.",
    413: "The body is over 16 MB, or has too many rows.",
    415: "The file is compressed, or is not text.",
    422: "A parameter or a row is wrong.",
    507: "The server's temporary folder is full.",
}
_Replies = dict[int | str, dict[str, Any]]
_TEXT = {"schema": {"type": "string"}}
_COUNTS = {
    "Relfit-Rows": "How many rows it has.",
    "Relfit-Unscored": "How many have no prediction.",
}
_CSV_REPLY: _Replies = {
    200: {
        "content": {"text/csv": _TEXT},
        "headers": {name: {"description": text, **_TEXT} for name, text in _COUNTS.items()},
    }
}


class SearchQuery(BaseModel):
    search: str = Field("", description="Only the names that hold this text, in any letter case.")
    offset: int = Field(0, ge=0, description="How many of those to pass over.")
    n: int = Field(MAX_LISTED, ge=0, le=MAX_LISTED)


class LevelQuery(SearchQuery):
    input: str = Field(description="The name of an input.")


class LevelPage(BaseModel):
    matching: int
    levels: list[str]


class EffectQuery(BaseModel):
    offset: int = Field(0, ge=0, description="How many effects to pass over.")
    n: int = Field(12, ge=0, le=100)
    first_level: int = Field(0, ge=0, description="Where each factor's 20 levels start, from 0.")


class EffectPage(BaseModel):
    count: int
    effects: list[TermEffect]


class TypingQuery(BaseModel):
    decimal: Literal[".", ","] | None = Field(
        None, description="The typist's decimal mark. Without it, `1.234` is refused as ambiguous."
    )


class CaseRefusal(ErrorBody):
    fields: dict[str, str] = Field(
        {}, description="What is wrong with each input that is to blame."
    )


class PredictionCounts(BaseModel):
    events: int
    predictions: int


def _refusals(*statuses: int) -> _Replies:
    return {x: {"model": ErrorBody, "description": _REFUSALS[x]} for x in statuses}


def routes(model: Regression[Any]) -> APIRouter:
    router, differences = APIRouter(responses=_refusals(422)), Differences(InputSet(model))
    _add_scoring(router, differences)
    _add_descriptions(router, differences)
    return router


def _add_scoring(router: APIRouter, differences: Differences) -> None:
    inputs, scored = differences.inputs, 0
    row, example = description.row_schema(list(inputs.used.values())), dict(inputs.example)

    has_classes = isinstance(inputs.model, ClassModel)

    def count(rows: int) -> None:
        nonlocal scored
        scored += rows
        metrics.PREDICTIONS.inc(rows)

    def batch_of(items: Row) -> Row:
        return {"type": "array", "items": items, "maxItems": messages.MAX_ROWS}

    @router.post(
        "/predict",
        response_model=list[dict[str, float] | None] if has_classes else list[float | None],
        responses=_refusals(400, 413),
        openapi_extra=request_body(batch_of(row), [example], batch_of({"type": "object"})),
    )
    async def predict(request: Request) -> Response:
        """A prediction for each row, on the response scale; null where an input is missing.

        A model of classes gives an object, with the probability of each.
        """
        read_query(request, NoQuery)
        values = await run_in_threadpool(_predictions, inputs, await messages.read_rows(request))
        count(len(values))
        return Response(_PREDICTIONS.dump_json(values), media_type="application/json")

    @router.post(
        "/explain",
        responses=_refusals(400, 413)
        | {422: {"model": CaseRefusal, "description": _REFUSALS[422]}},
        openapi_extra=query_schema(TypingQuery)
        | request_body({"type": "object"}, example, {"type": "object"}),
    )
    async def explain(request: Request) -> ExplainedCase:
        """One row's prediction, with its interval and what each term added.

        Any value may be text, which is read as a file's cell would be.
        """
        decimal, given = read_query(request, TypingQuery).decimal, await messages.read_json(request)
        reply = await run_in_threadpool(_explained, differences, given, decimal)
        count(1)
        return reply

    @router.post(
        "/predict.csv",
        response_class=Response,
        responses=_CSV_REPLY | _refusals(400, 413, 415, 507),
        openapi_extra=query_schema(ReadingQuery)
        | request_body({"type": "string"}, example_file(example), {"type": "string"}, "text/csv"),
    )
    async def predict_file(request: Request) -> Response:
        """The rows of a CSV file, each with its prediction, for a spreadsheet."""
        query, body = read_query(request, ReadingQuery), await messages.read_body(request)
        file = await run_in_threadpool(score_file, inputs, body, query)
        count(file.rows)
        headers = {"Relfit-Rows": str(file.rows), "Relfit-Unscored": str(file.unscored)}
        return Response(file.content, headers=headers, media_type="text/csv")

    @router.get("/stats")
    async def stats(request: Request) -> PredictionCounts:
        """How many rows have been scored. A regression takes no events."""
        read_query(request, NoQuery)
        return PredictionCounts(events=0, predictions=scored)


def _add_descriptions(router: APIRouter, differences: Differences) -> None:
    inputs, model = differences.inputs, differences.inputs.model
    about, table = description.describe_fit(differences), description.coefficient_table(model)
    names, plots = table["term"].to_pylist(), EffectList(differences)

    @router.get("/model", name="model", openapi_extra=query_schema(SearchQuery))
    def describe(request: Request) -> RegressionDescription:
        """What is being served: the fit, its inputs, and up to 1,000 of its coefficients."""
        query = read_query(request, SearchQuery)
        found = matching(names, query.search)
        shown = found[query.offset : query.offset + query.n]
        rows = table.take(shown).to_pylist() if shown else []
        return RegressionDescription(**about, matching=len(found), coefficients=rows)

    level_query = query_schema(LevelQuery)
    level_query["parameters"][0]["example"] = max(
        inputs.used, key=lambda name: len(inputs.used[name].levels), default=""
    )

    @router.get("/levels", openapi_extra=told_with_token(level_query, query_schema(LevelQuery)))
    def levels(request: Request) -> LevelPage:
        """The levels of one input, which may have more than `/model` lists."""
        query = read_query(request, LevelQuery)
        if query.input not in inputs.used:
            hint = suggest(query.input, inputs.used)
            raise RequestError(422, f"there is no input {query.input!r:.80}. {hint}")
        known = inputs.used[query.input].levels
        found = matching(known, query.search)
        shown = found[query.offset : query.offset + query.n]
        return LevelPage(matching=len(found), levels=[known[i] for i in shown])

    @router.get("/effects", openapi_extra=query_schema(EffectQuery))
    def effects(request: Request) -> EffectPage:
        """How each term's inputs move the linear predictor from that of the reference case."""
        query = read_query(request, EffectQuery)
        shown = range(len(plots))[query.offset : query.offset + query.n]
        found = [plots.effect(i, query.first_level) for i in shown]
        return EffectPage(count=len(plots), effects=found)

    @router.get("/summary", response_class=PlainTextResponse)
    def summary(request: Request) -> Response:
        """The fit in R's layout."""
        read_query(request, NoQuery)
        return PlainTextResponse(str(model.summary()))


def _predictions(inputs: InputSet, rows: list[Row]) -> list[_Prediction]:
    if not rows:
        return []
    try:
        # A key that some rows lack is a missing value. One that all lack is more likely a slip.
        require_columns(list(inputs.used), list({key: 0 for row in rows for key in row}))
    except DataError as error:
        raise RequestError(422, str(error), index=0) from None
    values = scored_or_blamed(lambda n: inputs.predict(inputs.batch(rows[:n])), len(rows)).tolist()
    model = inputs.model
    if (labels := model._prediction_labels(model._PREDICTION_TYPES[0])) is None:
        return list(values)
    return [None if math.isnan(x[0]) else dict(zip(labels, x, strict=True)) for x in values]


def _explained(differences: Differences, given: Any, decimal: str | None) -> ExplainedCase:
    if not isinstance(given, dict):
        raise RequestError(422, "the body must be one object, with a key for each input: {...}")
    row, unreadable = {}, {}
    for name, domain in differences.inputs.used.items():
        try:
            value = given.get(name)
            row[name] = read_typed(domain, value, decimal) if isinstance(value, str) else value
        except DataError as error:
            unreadable[name] = str(error)
    try:
        return explain_case(differences, row, unreadable)
    except CaseError as error:
        raise RequestError(422, str(error), fields=error.problems) from None
