"""Intervals for the mean of a row, and for a new response."""

import math

import numpy as np
import pyarrow as pa

from relfit.arguments import choice, number
from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula.expressions import Expression
from relfit.formula.operators import constant
from relfit.regression.inference.wald import interval_df, quantile
from relfit.regression.likelihoods.links import LinkFunction
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.row_values import bind_numbers, evaluate_numbers
from relfit.regression.prediction.scoring import SCALES, link_errors, score_batches
from relfit.regression.result import FitResult


def predict_interval(
    fit: FitResult, data: ScoringData, kind: str, level: float, scale: str, weights: object
) -> pa.Table:
    """The table of `Model.predict_interval`."""
    choice("type", scale, SCALES)
    is_mean = choice("kind", kind, ("confidence", "prediction")) == "confidence"
    if not is_mean and not fit.family.least_squares:
        raise FitError(
            "a prediction interval needs normal errors: lm, or the gaussian family with the "
            "identity link. For the mean of any other model, use kind='confidence'."
        )
    if is_mean and weights is not None:
        raise FitError("weights are for kind='prediction': they do not change a row's mean")
    precision = None if is_mean else _precision(fit, data, weights)
    half_width = quantile(level, interval_df(fit) if is_mean else fit.df_residual)
    errors_of, pieces = link_errors(fit, data.source.size_hint or 0), [np.empty((0, 3))]
    for rows in score_batches(fit, data, extra=precision.columns() if precision else ()):
        errors = errors_of(rows.block)
        with np.errstate(all="ignore"):
            if precision:
                own = evaluate_numbers("weights", precision, rows.batch)[rows.mask]
                errors = np.hypot(errors, np.sqrt(fit.dispersion / own))
            ends = rows.eta + half_width * np.outer([0, -1, 1], errors)
            ends[0] = rows.eta
            pieces.append(rows.pad((ends if scale == "link" else _means(fit.family.link, ends)).T))
    return pa.table(list(np.concatenate(pieces).T), ["fit", "lower", "upper"])


def _precision(fit: FitResult, data: ScoringData, weights: object) -> Expression:
    """Each new response has the variance dispersion / weight."""
    if isinstance(weights, str):
        return bind_numbers("weights", weights, data.source)
    if weights is not None:
        if not 0 < number("weights", weights) < math.inf:
            raise FitError(f"weights must be above 0, not {weights}")
        return constant(number("weights", weights))
    own = fit.design.variables.weights
    if own and not set(own.columns()) <= set(data.source.names):
        raise FitError(
            f"the fit has the weights {fit.design.spec.weights}, which this table lacks, and a "
            "response's variance depends on its weight. Give weights=, as a column or a number."
        )
    return own or constant(1.0)


def _means(link: LinkFunction, ends: Floats) -> Floats:
    """The rows fit, lower and upper, from the link's scale to the response's."""
    if link.positive_eta or link.name == "inverse":
        # An interval stops at 0, beyond which the link has a pole or turns back.
        ends[1:] = np.where(ends[1:] * ends[0] < 0, np.copysign(0, ends[0]), ends[1:])
    means = link.inverse(ends)
    means[1:] = np.minimum(means[1], means[2]), np.maximum(means[1], means[2])
    return means
