"""What a regression says of itself: its inputs, for `/model` and OpenAPI alike, and its fit."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from relfit.formula.columns import KINDS
from relfit.formula.domains import Domain
from relfit.regression import Regression
from relfit.regression.explanation.differences import LEVEL, Differences

MAX_LISTED = 1_000
_JSON_TYPES = {
    "numeric": "number",
    "integer": "number",
    "logical": "boolean",
    "matrix": "array",
}


class InputDescription(BaseModel):
    name: str
    type: Literal["numeric", "integer", "logical", "date", "timestamp", "text", "matrix"]
    holds: str = Field(description="The type, in words.")
    width: int = Field(description="How many numbers a row of a matrix has; otherwise 1.")
    levels: list[str] = Field(description="The first 1,000. `/levels` searches them all.")
    level_count: int
    closed: bool = Field(description="Whether only the levels can be scored.")
    range: tuple[Any, Any] | None = Field(description="The least and greatest in the fitted rows.")
    example: Any = Field(description="Its value in the reference case.")


class CoefficientRow(BaseModel):
    """Null stands for what is aliased, or was not estimated. The interval is Wald's, of 95%."""

    term: str
    estimate: float | None
    std_error: float | None
    statistic: float | None
    p_value: float | None
    lower: float | None
    upper: float | None


class PenaltyDescription(BaseModel):
    lambda_: float = Field(serialization_alias="lambda")
    alpha: float = Field(description="1 is the lasso, and 0 is ridge.")
    unused: list[str] = Field(description="Columns whose coefficients are all 0. None is needed.")


class RegressionDescription(BaseModel):
    """Also, as they apply: `link`, `theta`, `classes` and `ties`."""

    model_config = ConfigDict(extra="allow")

    kind: Literal["regression"]
    formula: str
    family: str
    nobs: int | float
    statistics: dict[str, int | float | None]
    notes: list[str] = Field(description="What else a reviewer should know of the fit.")
    penalty: PenaltyDescription | None
    ratio: str | None = Field(description="What the exponential of an effect is called.")
    inputs: list[InputDescription]
    width: int = Field(description="How many coefficients there are.")
    matching: int = Field(description="How many of them match `search`.")
    coefficients: list[CoefficientRow]


def matching(names: Sequence[str], search: str) -> list[int]:
    """The positions of the names that hold `search`, in any letter case."""
    wanted = search.casefold()
    return [i for i, name in enumerate(names) if wanted in name.casefold()]


def model_digest(model: Regression[Any]) -> str:
    """The same for every server of this model, so that replicas look like one."""
    record = model._to_record()
    digest = hashlib.sha256(json.dumps(record.fields).encode())
    for array in record.arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def describe_fit(differences: Differences) -> dict[str, Any]:
    """All of `RegressionDescription` that is the same for every search."""
    inputs, fit = differences.inputs, differences.fit
    model, example = inputs.model, inputs.example
    statistics = {name: getattr(model, name) for name in model._STATISTICS if name != "converged"}
    if fit.info.linear:
        statistics["r_squared"] = getattr(model, "r_squared", None)
    penalty = PenaltyDescription(
        lambda_=fit.info.lambda_, alpha=fit.info.alpha, unused=inputs.unused
    )
    return {
        "kind": "regression",
        **model._description(),
        "nobs": model.nobs,
        "statistics": statistics,
        "notes": _notes(model),
        "penalty": penalty if fit.info.lambda_ else None,
        "ratio": differences.ratio,
        "inputs": [_describe_input(x, example[name]) for name, x in inputs.used.items()],
        "width": len(fit.beta),
    }


def coefficient_table(model: Regression[Any]) -> pa.Table:
    """With the columns of `CoefficientRow`."""
    table = model.tidy()
    ends = model.confint(LEVEL) if model._result.has_errors else None
    for name in "lower", "upper":
        column = ends[name] if ends else pa.array(np.full(len(table), np.nan))
        table = table.append_column(name, column)
    return table


def row_schema(domains: Sequence[Domain]) -> dict[str, Any]:
    """The JSON Schema of a row to score."""
    return {"type": "object", "properties": {x.name: _value_schema(x) for x in domains}}


def _value_schema(x: Domain) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": [_JSON_TYPES.get(x.kind, "string"), "null"]}
    if x.kind == "matrix":
        width = x.column.width
        schema |= {"items": {"type": "number"}, "minItems": width, "maxItems": width}
    elif x.kind in ("date", "timestamp"):
        schema["description"] = "In ISO 8601, without a zone. If the fitted times had one, in UTC."
    if x.closed and len(x.levels) <= MAX_LISTED:
        schema["enum"] = [*map(x.of_level, x.levels), None]
    return schema


def _describe_input(x: Domain, example: Any) -> dict[str, Any]:
    return {
        "name": x.name,
        "type": x.kind,
        "holds": KINDS[x.kind],
        "width": x.column.width,
        "levels": x.levels[:MAX_LISTED],
        "level_count": len(x.levels),
        "closed": x.closed,
        "range": tuple(map(x.of_number, x.range)) if x.range and x.is_observed else None,
        "example": example,
    }


def _notes(model: Regression[Any]) -> list[str]:
    fit = model._result
    info, design = fit.info, fit.design
    absorbed = [f"{x} ({len(design.levels[x]):,} levels)" for x in design.effects]
    aliased = int(fit.aliased.sum())
    notes = {
        "The fit did not converge.": not fit.converged,
        "The estimates are approximate: the solver was SGD.": info.solver == "sgd",
        f"Rows left out for a missing value: {info.dropped:,}.": info.dropped,
        f"Rows left out as their effects would be infinite: {info.infinite_rows:,}.": (
            info.infinite_rows
        ),
        f"Coefficients that are aliased with others: {aliased:,}.": aliased,
        f"Subset: {design.spec.subset}": design.spec.subset,
        f"Weights: {design.spec.weights}": design.spec.weights,
        f"Absorbed effects: {', '.join(absorbed)}.": absorbed,
        "It was saved without its inputs' ranges, so a plot spans the knots, or else 0 to 2.": (
            design.variables.measured_columns and not design.ranges
        ),
        f"Standard errors: robust, {info.robust}.": info.robust,
    }
    return [note for note, applies in notes.items() if applies]
