"""The routes of a regression."""

import bisect
import math
from typing import Any

import pyarrow as pa
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import TypeAdapter

from relfit.errors import DataError, Error
from relfit.formula.columns import KINDS, Column
from relfit.formula.design import require_columns
from relfit.formula.expressions import TEXTS
from relfit.regression import Regression
from relfit.serve import metrics
from relfit.serve.messages import ERROR_RESPONSES, RequestError, Row, read_rows, rows_schema

_MAX_SHOWN = 1_000
# Pydantic writes a number that is not finite as null, here and for any route that returns a value.
_Prediction = float | dict[str, float] | None
_PREDICTIONS = TypeAdapter(list[_Prediction])


def routes(model: Regression[Any]) -> APIRouter:
    router, design = APIRouter(responses=ERROR_RESPONSES), model._result.design
    columns = [design.variables.columns[name] for name in design.columns()]
    levels = {x.name: design.levels.get(x.name, ())[:_MAX_SHOWN] for x in columns}
    example = {name: known[0] if known else 1 for name, known in levels.items()}
    scored = 0

    @router.post(
        "/predict", response_model=list[_Prediction], openapi_extra=rows_schema(Row, example)
    )
    async def predict(request: Request) -> Response:
        """A prediction for each row, on the response scale; null where an input is missing.

        A model of classes gives an object, with the probability of each.
        """
        nonlocal scored
        values = await run_in_threadpool(_predictions, model, columns, await read_rows(request))
        scored += len(values)
        metrics.PREDICTIONS.inc(len(values))
        return Response(_PREDICTIONS.dump_json(values), media_type="application/json")

    @router.get("/stats")
    async def stats() -> dict[str, int]:
        """How many rows have been scored. A regression takes no events."""
        return {"events": 0, "predictions": scored}

    @router.get("/model")
    def description() -> dict[str, Any]:
        """What is being served: the inputs, and the first 1,000 coefficients."""
        return {
            "kind": "regression",
            **model._description(),
            "nobs": model.nobs,
            "inputs": [
                {"name": x.name, "holds": KINDS[x.kind], "levels": levels[x.name]} for x in columns
            ],
            "width": len(model.coef),
            "coefficients": model.tidy().slice(0, _MAX_SHOWN).to_pylist(),
        }

    return router


def _predictions(
    model: Regression[Any], columns: list[Column], rows: list[Row]
) -> list[_Prediction]:
    def attempt(count: int) -> list[_Prediction] | Error:
        try:
            table = {x.name: _array(x, rows[:count]) for x in columns} or {"": pa.nulls(count)}
            values = model._predict(pa.table(table), scale := model._PREDICTION_TYPES[0]).tolist()
        except Error as error:
            return error
        if (labels := model._prediction_labels(scale)) is None:
            return list(values)
        return [None if math.isnan(x[0]) else dict(zip(labels, x, strict=True)) for x in values]

    if not rows:
        return []
    try:
        # A key that some rows lack is a missing value. One that all lack is more likely a slip.
        require_columns([x.name for x in columns], list({key: 0 for row in rows for key in row}))
    except DataError as error:
        raise RequestError(422, str(error), index=0) from None
    if isinstance(values := attempt(len(rows)), list):
        return values
    # Rows are scored together, so halving finds the first that is to blame.
    index = bisect.bisect(range(len(rows)), False, key=lambda i: isinstance(attempt(i + 1), Error))
    raise RequestError(422, str(attempt(index + 1)), index=index)


def _array(column: Column, rows: list[Row]) -> pa.Array:
    values = [row.get(column.name) for row in rows]
    try:
        if column.kind in TEXTS:
            return pa.array([str(x) if type(x) is int else x for x in values])
        known = [x for x in values if x is not None]
        if column.kind == "integer" and all(type(x) is int and abs(x) < 2**64 for x in known):
            return pa.array(values, pa.uint64() if max(known, default=0) >= 2**63 else pa.int64())
        return pa.array([float(x) if isinstance(x, int) else x for x in values])
    except (pa.ArrowException, OverflowError, UnicodeError, RecursionError):
        holds = KINDS[column.kind]
        raise DataError(f"{column.name!r} must hold {holds}, not {values[-1]!r:.80}") from None
