"""Apply a fit to rows, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats, Mask
from relfit.formula import Block
from relfit.io import Data
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.response import encode_response, response_of
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.matrix.scaling import root_of_difference, row_norms
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.linear import linear_batches, pad
from relfit.regression.result import FitResult

SCALES = ("response", "link")
LOSSES = (
    *("mean_deviance", "mean_absolute_error", "mean_squared_error"),
    *("mean_actual", "mean_prediction", "accuracy"),
)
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
        return pad(self.mask, values)

    def predictions(self, scale: str) -> Floats:
        return self.pad(self.eta if scale == "link" else self.mu)


def score_batches(
    fit: FitResult, data: ScoringData, *, response: bool = False, extra: Sequence[str] = ()
) -> Iterator[ScoredBatch]:
    """Score each of `encoded_batches`. With `response`, blocks hold it as the solvers see it."""
    for rows in linear_batches(fit, data, response=response, extra=extra):
        block, eta = rows.block, rows.eta[0]
        if response:
            block = encode_response(response_of(fit.design), fit.family, block)
        with np.errstate(all="ignore"):
            mu = fit.family.link.inverse(eta)
        yield ScoredBatch(rows.batch, rows.mask, block, eta, mu)


def predict_se(fit: FitResult, data: ScoringData, scale: str) -> Floats:
    """|x'F| for each row x, with F F' the covariance; times |d mu / d eta| for the response."""
    errors_of, pieces = link_errors(fit, data.source.size_hint or 0), [np.empty(0)]
    for rows in score_batches(fit, data):
        errors = errors_of(rows.block)
        mu_eta = fit.family.link.mu_eta(rows.eta, rows.mu) if scale == "response" else 1
        pieces.append(rows.pad(errors * np.abs(mu_eta)))
    return np.concatenate(pieces)


def link_errors(fit: FitResult, rows: int) -> Callable[[Block], Floats]:
    """A function that gives the standard error of each row's eta."""
    fit.refuse_effects("the standard error of a prediction")
    matrix = MatrixOperator(fit.design.layout, rows=rows)
    if covariance := fit.sparse_covariance:
        packing = matrix.layout.packing()
        return lambda block: covariance.errors_of(matrix.sparse(block) @ packing)
    root, signs = matrix.pack(fit.require_vcov_root().T), fit.vcov_signs
    if signs is None:
        return partial(projected_norms, matrix, root)
    return lambda block: root_of_difference(
        *(projected_norms(matrix, root[signs == sign], block) for sign in (1, -1))
    )


def projected_norms(matrix: MatrixOperator, packed: Floats, block: Block) -> Floats:
    """|x'F| for each row x. `packed` has a row for each column of F."""
    norms = np.zeros(len(block))
    for low in range(0, len(packed), _ROOT_COLUMNS_PER_CHUNK):
        parts = matrix.matvec(block, packed[low : low + _ROOT_COLUMNS_PER_CHUNK])
        norms = np.hypot(norms, row_norms(parts.T))
    return norms


def residuals(fit: FitResult, data: ScoringData, kind: str) -> Floats:
    pieces = [np.empty(0)]
    for rows in score_batches(fit, data, response=True):
        y, weights = rows.block.response[0], prior_weights(rows.block)
        with np.errstate(all="ignore"):
            pieces.append(rows.pad(RESIDUALS[kind](fit.family, y, weights, rows.eta, rows.mu)))
    return np.concatenate(pieces)


def loss_names(family: Family) -> Sequence[str]:
    return LOSSES if family.name.endswith("binomial") else LOSSES[:-1]


def losses(fit: FitResult, data: Data) -> pa.Table:
    """For each row its weight, and each of `loss_names` times that; null for an incomplete row."""
    batches, names = [], ["weight", *loss_names(fit.family)]
    for rows in score_batches(fit, ScoringData(fit.design.open(data)), response=True):
        y, mu, weights = rows.block.response[0], rows.mu, prior_weights(rows.block)
        with np.errstate(all="ignore"):
            errors = fit.family.deviance(y, mu), abs(y - mu), (y - mu) ** 2
            values = (np.ones(len(y)), *errors, y, mu, np.where(mu > 0.5, y, 1 - y))
            arrays = [pa.array(rows.pad(weights * x), mask=~rows.mask) for x in values]
        batches.append(pa.record_batch(arrays[: len(names)], names))
    return pa.Table.from_batches(batches)
