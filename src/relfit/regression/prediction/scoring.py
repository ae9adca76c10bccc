"""Apply a fit to rows, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from relfit.arguments import choice
from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Block
from relfit.io import Data, Source
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.response import encode_response, response_of
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights, take
from relfit.regression.matrix.scaling import row_norms
from relfit.regression.prediction.batches import ScoringData, encoded_batches
from relfit.regression.result import FitResult

SCALES = ("response", "link")
LOSSES = ("weight", "actual", "prediction", "deviance", "absolute_error", "squared_error", "hits")
RESIDUALS: dict[str, Callable[[Family, Floats, Floats, Floats, Floats], Floats]] = {
    "deviance": lambda family, y, w, eta, mu: (
        np.sign(y - mu) * np.sqrt(w * np.maximum(family.deviance(y, mu), 0))
    ),
    "pearson": lambda family, y, w, eta, mu: (y - mu) * np.sqrt(w / family.variance(mu)),
    "response": lambda family, y, w, eta, mu: y - mu,
    "working": lambda family, y, w, eta, mu: (y - mu) / family.link.mu_eta(eta, mu),
}
_ROOT_COLUMNS_PER_CHUNK = 64


@dataclass(frozen=True)
class ScoredBatch:
    """`block`, `eta` and `mu` hold the rows of `batch` in `mask`: those complete and estimable."""

    batch: pa.RecordBatch
    mask: Mask
    block: Block
    eta: Floats
    mu: Floats

    def pad(self, values: Floats) -> Floats:
        """`values` for the rows in `mask`, and NaN for the batch's others."""
        result = np.full(len(self.mask), np.nan)
        result[self.mask] = values
        return result

    def predictions(self, scale: str) -> Floats:
        return self.pad(self.eta if scale == "link" else self.mu)


def score_batches(
    fit: FitResult, data: ScoringData, *, response: bool = False, extra: Sequence[str] = ()
) -> Iterator[ScoredBatch]:
    """Score each of `encoded_batches`. With `response`, blocks hold it as the solvers see it."""
    design, family = fit.design, fit.family
    matrix = MatrixOperator(design.layout, rows=0)
    packed = matrix.pack(np.nan_to_num(fit.beta)[None])
    for batch, block, mask in encoded_batches(design, data, response=response, extra=extra):
        if fit.estimability:
            estimable = fit.estimability.is_estimable(matrix, block)
            block = take(block, np.flatnonzero(estimable))
            mask[mask] = estimable
        if response:
            block = encode_response(response_of(design), family, block)
        with np.errstate(all="ignore"):
            eta = matrix.eta(block, packed)[0]
            mu = family.link.inverse(eta)
        yield ScoredBatch(batch, mask, block, eta, mu)


def predict(fit: FitResult, data: ScoringData, scale: str) -> Floats:
    batches = score_batches(fit, data)
    return np.concatenate([np.empty(0), *(rows.predictions(scale) for rows in batches)])


def labelled_predictions(
    fit: FitResult, source: Source, scale: str, keep: Sequence[str]
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The columns `keep`, and then `prediction`. Those that the model ignores stay as written."""
    choice("type", scale, SCALES)
    if len({*keep, "prediction"}) <= len(keep):
        raise FitError("a column is kept twice, or is itself called 'prediction'")
    used = {name.casefold() for name in fit.design.variables.columns}
    labels = [name for name in keep if name.casefold() not in used]
    source = fit.design.open(source._as_written(labels))
    kept = source.schema([*fit.design.columns(), *keep]).remove_metadata()
    fields = list(kept)[len(kept) - len(keep) :]
    fields = [f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in fields]
    schema = pa.schema([*fields, ("prediction", pa.float64())])

    def labelled(rows: ScoredBatch) -> pa.RecordBatch:
        values = pa.array(rows.predictions(scale), from_pandas=True)
        columns = [*rows.batch.select(keep).columns, values]
        return pa.record_batch(columns, schema.names).cast(schema)

    return schema, map(labelled, score_batches(fit, ScoringData(source), extra=keep))


def predict_se(fit: FitResult, data: ScoringData, scale: str) -> Floats:
    """|x'F| for each row x, with F F' the covariance; times |d mu / d eta| for the response."""
    matrix = MatrixOperator(fit.design.layout, rows=data.source.size_hint or 0)
    root, pieces = matrix.pack(fit.require_vcov_root().T), [np.empty(0)]
    for rows in score_batches(fit, data):
        errors = np.zeros(len(rows.block))
        for low in range(0, len(root), _ROOT_COLUMNS_PER_CHUNK):
            parts = matrix.matvec(rows.block, root[low : low + _ROOT_COLUMNS_PER_CHUNK])
            errors = np.hypot(errors, row_norms(parts.T))
        mu_eta = fit.family.link.mu_eta(rows.eta, rows.mu) if scale == "response" else 1
        pieces.append(rows.pad(errors * np.abs(mu_eta)))
    return np.concatenate(pieces)


def residuals(fit: FitResult, data: ScoringData, kind: str) -> Floats:
    pieces = [np.empty(0)]
    for rows in score_batches(fit, data, response=True):
        y, weights = rows.block.response[0], prior_weights(rows.block)
        with np.errstate(all="ignore"):
            pieces.append(rows.pad(RESIDUALS[kind](fit.family, y, weights, rows.eta, rows.mu)))
    return np.concatenate(pieces)


def losses(fit: FitResult, data: Data) -> pa.Table:
    """For each row its weight, and the rest of `LOSSES` times that; null for an incomplete row."""
    batches = []
    for rows in score_batches(fit, ScoringData(fit.design.open(data)), response=True):
        y, mu, weights = rows.block.response[0], rows.mu, prior_weights(rows.block)
        with np.errstate(all="ignore"):
            errors = fit.family.deviance(y, mu), abs(y - mu), (y - mu) ** 2
            values = (np.ones(len(y)), y, mu, *errors, np.where(mu > 0.5, y, 1 - y))
            arrays = [pa.array(rows.pad(weights * x), mask=~rows.mask) for x in values]
        batches.append(pa.record_batch(arrays, LOSSES))
    return pa.Table.from_batches(batches)
