"""Apply a model to rows, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from relfit import progress
from relfit.arguments import choice
from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula.blocks import Block
from relfit.formula.frame import weights_column
from relfit.io import Data, Source
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.response import response_of, standardised
from relfit.regression.rows import prior_weights, take, with_offset
from relfit.regression.units import lengths

if TYPE_CHECKING:
    from relfit.regression.model import Model

SCALES = ("response", "link")
_DIRECTIONS_AT_ONCE = 64


@dataclass(frozen=True)
class Scored:
    """The rows of a batch that are complete and estimable, under a model."""

    batch: pa.RecordBatch
    complete: Mask
    block: Block
    eta: Floats
    mu: Floats

    def spread(self, values: Floats) -> Floats:
        """A value for every row of the batch: NaN for the others."""
        result = np.full(len(self.complete), np.nan)
        result[self.complete] = values
        return result


def score(
    model: Model, source: Source, *, response: bool = False, also: Sequence[str] = ()
) -> Iterator[Scored]:
    """With `response`, blocks hold the response and the weights, as the solvers see them."""
    design, family = model._design, model._family
    weights = model._notes.weights if response else None
    columns = [*design.columns(response=response), *([weights] if weights else []), *also]
    batches = source._with_empty_rows(list(dict.fromkeys(columns)))
    products = Products(design.layout, rows=0)
    packed = products.pack(np.nan_to_num(model._beta)[None])
    encode: Callable[[pa.RecordBatch], tuple[Block, Mask]] = design.encode
    if response:
        encode = partial(design.encode, response=True, weights=weights_column(source, weights))
    elif model._inputs is not None and source is model._inputs.source:
        encode = design.encode_known
    with progress.task("Scoring", source.size_hint) as advance:
        for batch in batches:
            block, complete = encode(batch)
            if model._estimability:
                estimable = model._estimability.holds(products, block)
                block = take(block, np.flatnonzero(estimable))
                complete[complete] = estimable
            if response:
                block = standardised(response_of(design), family, block)
            with np.errstate(all="ignore"):
                eta = with_offset(block, products.times(block, packed)[0])
                mu = family.link.inverse(eta)
            yield Scored(batch, complete, block, eta, mu)
            advance(len(batch))


def predictions(
    model: Model, source: Source, scale: str, also: Sequence[str] = ()
) -> Iterator[tuple[pa.RecordBatch, Floats]]:
    """Each batch, which has the columns `also` too, and a value for each of its rows."""
    for rows in score(model, source, also=also):
        yield rows.batch, rows.spread(rows.eta if scale == "link" else rows.mu)


def labelled_predictions(
    model: Model, source: Source, scale: str, keep: Sequence[str]
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The columns `keep`, and then `prediction`. Those that the model ignores stay as written."""
    choice("type", scale, SCALES)
    if len({*keep, "prediction"}) <= len(keep):
        raise FitError("a column is kept twice, or is itself called 'prediction'")
    used = {name.casefold() for name in model._design.variables.columns}
    labels = [name for name in keep if name.casefold() not in used]
    source = model._design.open(source._as_written(labels))
    kept = source.schema([*model._design.columns(), *keep]).remove_metadata()
    fields = list(kept)[len(kept) - len(keep) :]
    fields = [f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in fields]
    schema = pa.schema([*fields, ("prediction", pa.float64())])
    return schema, (
        pa.record_batch(
            [*batch.select(keep).columns, pa.array(x, mask=np.isnan(x))], schema.names
        ).cast(schema)
        for batch, x in predictions(model, source, scale, keep)
    )


def standard_errors(model: Model, source: Source, scale: str) -> Iterator[Floats]:
    products = Products(model._design.layout, rows=source.size_hint or 0)
    directions = products.pack(model._required_root().T)
    for rows in score(model, source):
        errors = np.zeros(len(rows.block))
        for low in range(0, len(directions), _DIRECTIONS_AT_ONCE):
            parts = products.times(rows.block, directions[low : low + _DIRECTIONS_AT_ONCE])
            errors = np.hypot(errors, lengths(parts.T))
        slope = model._family.link.slope(rows.eta, rows.mu) if scale == "response" else 1
        yield rows.spread(errors * np.abs(slope))


RESIDUALS: dict[str, Callable[[Family, Floats, Floats, Scored], Floats]] = {
    "deviance": lambda family, y, weights, rows: (
        np.sign(y - rows.mu) * np.sqrt(weights * np.maximum(family.deviance(y, rows.mu), 0))
    ),
    "pearson": lambda family, y, weights, rows: (
        (y - rows.mu) * np.sqrt(weights / family.variance(rows.mu))
    ),
    "response": lambda family, y, weights, rows: y - rows.mu,
    "working": lambda family, y, weights, rows: (
        (y - rows.mu) / family.link.slope(rows.eta, rows.mu)
    ),
}


LOSSES = ("weight", "actual", "prediction", "deviance", "absolute_error", "squared_error", "hits")


def losses(model: Model, data: Data) -> pa.Table:
    """For each row its weight, and the rest of `LOSSES` times that; null for an incomplete row."""
    batches = []
    for rows in score(model, model._design.open(data), response=True):
        y, mu, weights = rows.block.response[0], rows.mu, prior_weights(rows.block)
        with np.errstate(all="ignore"):
            errors = model._family.deviance(y, mu), abs(y - mu), (y - mu) ** 2
            values = (np.ones(len(y)), y, mu, *errors, np.where(mu > 0.5, y, 1 - y))
            arrays = [pa.array(rows.spread(weights * x), mask=~rows.complete) for x in values]
        batches.append(pa.record_batch(arrays, LOSSES))
    return pa.Table.from_batches(batches)


def residuals(model: Model, source: Source, kind: str) -> Iterator[Floats]:
    for rows in score(model, source, response=True):
        y, weights = rows.block.response[0], prior_weights(rows.block)
        with np.errstate(all="ignore"):
            values = RESIDUALS[kind](model._family, y, weights, rows)
        yield rows.spread(values)
