"""A model's values for each of its training rows, for R's components such as `fitted.values`."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from relfit.arrays import Floats
from relfit.regression.base import Regression
from relfit.regression.likelihoods.response import encode_response, response_of
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.prediction.linear import LinearBatch, linear_batches
from relfit.regression.prediction.scoring import RESIDUALS
from relfit.regression.result import FitResult
from relfit.regression.survival.result import CoxResult


def scoring_every_row(model: Regression[Any]) -> Regression[Any]:
    """The model with 0 for each aliased coefficient, as R scores its training rows.

    The engine's own gives NaN in a level or cell whose rows all have a weight of 0. A fit that
    dropped absorbed levels, as their effects would be infinite, has no value for their rows.
    """
    fit = model._result
    if fit.info.infinite_rows:
        return model
    if fit.effects is not None:
        # As with a factor, a level without an estimate has the first level's effect.
        parts = [fit.effects[span] for span in fit.design.effects.values()]
        filled = [np.nan_to_num(part, nan=part[~np.isnan(part)][0]) for part in parts]
        fit = replace(fit, effects=np.concatenate(filled))
    return model._with(replace(fit, estimability=None))


def training_rows(model: Regression[Any]) -> dict[str, Any]:
    """Which of the source's rows are `selected` and `complete`, and the latter's `values`."""
    fit = scoring_every_row(model)._result
    parts: defaultdict[str, list[Any]] = defaultdict(list)
    for rows in linear_batches(fit, model._rows(None), response=True):
        found = {"complete": rows.mask, "selected": fit.design.variables.selected(rows.batch)}
        found |= {"offset": rows.block.offset, "weights": rows.block.weights}
        if isinstance(fit, FitResult):
            found |= _glm_values(fit, rows)
        elif isinstance(fit, CoxResult) and fit.baseline:
            found["eta"] = rows.eta[0] - fit.baseline.centre - fit.baseline.offset
        for name, values in found.items():
            parts[name] += [] if values is None else [values]
    joined = {name: np.concatenate(pieces) for name, pieces in parts.items() if pieces}
    return {name: joined.pop(name) for name in ("complete", "selected")} | {"values": joined}


def _glm_values(fit: FitResult, rows: LinearBatch) -> dict[str, Floats]:
    family, eta = fit.family, rows.eta[0]
    block = encode_response(response_of(fit.design), family, rows.block)
    y, prior = block.response[0], prior_weights(block)
    with np.errstate(all="ignore"):
        mu = family.link.inverse(eta)
        return {
            "y": y,
            "eta": eta,
            "fitted": mu,
            "residuals": RESIDUALS["working"](family, y, prior, eta, mu),
            "prior_weights": prior,
            "working_weights": prior * family.link.mu_eta(eta, mu) ** 2 / family.variance(mu),
        }
