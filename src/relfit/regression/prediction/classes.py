"""Apply a model of classes to rows, a batch at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import special

from relfit.arrays import Floats
from relfit.io import Data
from relfit.regression.likelihoods.classes import ClassLikelihood, class_shares, to_shares
from relfit.regression.likelihoods.multinomial import MultinomialLikelihood
from relfit.regression.likelihoods.response import response_of
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.linear import LinearBatch, linear_batches, pad
from relfit.regression.result import RegressionResult

TYPES = ("probs", "class", "link", "response")
LOSSES = ("mean_deviance", "accuracy")


def likelihood_of(fit: RegressionResult) -> ClassLikelihood:
    assert isinstance(fit.likelihood, ClassLikelihood)
    return fit.likelihood


def predicted_batches(
    fit: RegressionResult, data: ScoringData, type: str, extra: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, NDArray[Any]]]:
    """Each batch, and its predictions of one of `TYPES`."""
    own = likelihood_of(fit)
    labels = np.array([*own.classes, None], object)
    for rows in linear_batches(fit, data, extra=extra):
        if type == "link" and isinstance(own, MultinomialLikelihood):
            yield rows.batch, pad(rows.mask, own.logits(rows.block, rows.eta).T)
        elif type == "link":
            yield rows.batch, pad(rows.mask, rows.eta[0] - fit.parameters[0])
        elif type == "class":
            logs = pad(rows.mask, _log_probabilities(fit, rows).T)
            yield rows.batch, labels[np.where(np.isnan(logs[:, 0]), -1, logs.argmax(axis=1))]
        else:
            yield rows.batch, pad(rows.mask, np.exp(_log_probabilities(fit, rows)).T)


def losses(fit: RegressionResult, data: Data) -> pa.Table:
    """For each row its weight, and each of `LOSSES` times that; null for an incomplete row."""
    own, response, batches = likelihood_of(fit), response_of(fit.design), []
    for rows in linear_batches(fit, ScoringData(fit.design.open(data)), response=True):
        block = to_shares(response.label, rows.block) if response.width > 1 else rows.block
        y, logs = class_shares(block, len(own.classes)), _log_probabilities(fit, rows)
        deviances = -2 * (y * np.where(y > 0, logs, 0)).sum(axis=0)
        if isinstance(own, MultinomialLikelihood) and own.symmetric:
            deviances += 2 * special.xlogy(y, y).sum(axis=0)
        values = 1, deviances, y[logs.argmax(axis=0), np.arange(len(block))]
        arrays = [
            pa.array(pad(rows.mask, prior_weights(block) * x), mask=~rows.mask) for x in values
        ]
        batches.append(pa.record_batch(arrays, ["weight", *LOSSES]))
    return pa.Table.from_batches(batches)


def _log_probabilities(fit: RegressionResult, rows: LinearBatch) -> Floats:
    own = likelihood_of(fit)
    with np.errstate(all="ignore"):
        return own.log_probabilities(rows.block, rows.eta, own.split(fit.parameters)[1])
