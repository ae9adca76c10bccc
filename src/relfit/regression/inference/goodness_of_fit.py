"""The last pass of a fit: deviances, dispersion and AIC."""

import math
from typing import NamedTuple

import numpy as np

from relfit.arrays import Floats
from relfit.regression.likelihoods.response import response_of
from relfit.regression.matrix.rows import distinct_rows, prior_weights, total_weights, with_offset
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.runtime import Sums

_MIN_UNEXPLAINED = 1e-3  # Or a difference from the null deviance would lose too many digits.


class GoodnessOfFit(NamedTuple):
    deviance: float
    null_deviance: float
    dispersion: float
    scale: float
    """√dispersion, in the problem's scaled units."""
    aic: float


def goodness_of_fit(
    problem: FitProblem, beta: Floats, rank: int, null_intercept: float, known: float | None = None
) -> GoodnessOfFit:
    """Of a fit with `rank` coefficients beside any effects, and of this intercept alone.

    If the deviance is `known`, the pass may not need the model matrix.
    """
    family, response, rank = problem.family, problem.response, rank + problem.absorbed_rank
    sums = None if known is None else _from_null_model(problem, null_intercept, known)
    if sums is None:
        packed = problem.matrix.pack(beta[None])
        sums = problem.sum(_sum_goodness, packed, null_intercept, response.has_multiple_trials)
    deviance = max(float(sums["deviance"]), 0.0)
    with np.errstate(all="ignore"):
        log_lik = family.scale_terms(deviance, response.nobs, response.weight) + sums["likelihood"]
    log_lik -= response.nobs * math.log(problem.scaling.response)
    aic = float(2 * (rank + family.has_scale + family.estimates_theta - log_lik))
    if family.name == "poisson" and response.fractional:
        aic = math.inf
    df_residual = response.nobs - rank
    pearson = float(sums["pearson"]) / df_residual if df_residual > 0 else math.nan
    dispersion = 1.0 if family.fixed_dispersion else pearson
    scaled = np.array([deviance, max(float(sums["null_deviance"]), 0.0), dispersion])
    deviance, null_deviance, unscaled = problem.scaling.deviance(scaled).tolist()
    return GoodnessOfFit(deviance, null_deviance, unscaled, math.sqrt(dispersion), aic)


def _from_null_model(problem: FitProblem, intercept: float, deviance: float) -> Sums | None:
    """For unweighted counts, the log-likelihood gains half of what the deviance loses."""
    is_long = problem.matrix.compiled and problem.view is None
    is_plain = problem.design.spec.weights is None and response_of(problem.design).width == 1
    if not (is_long and is_plain and problem.family.fixed_dispersion):
        return None
    sums = problem.sum(_sum_null_model, intercept)
    if round(sums["fractions"]) or not deviance > _MIN_UNEXPLAINED * sums["null_deviance"]:
        return None
    likelihood = sums["likelihood"] + (sums["null_deviance"] - deviance) / 2
    return sums | {"deviance": deviance, "pearson": math.nan, "likelihood": likelihood}


def _sum_null_model(local: LocalProblem, intercept: float) -> Sums:
    family, sums = local.family, dict.fromkeys(("null_deviance", "likelihood", "fractions"), 0.0)
    for block in distinct_rows(local.blocks):
        y, copies = block.response[0], total_weights(block)
        sums["fractions"] += bool((y != np.rint(y)).any())
        if block.offset is None and y.min() >= 0 and y.max() < len(y):
            copies = np.bincount(y.astype(np.intp), copies).astype(float)
            y = np.arange(len(copies), dtype=float)
        mu, ones = family.link.inverse(with_offset(block, np.array([intercept]))), np.ones(len(y))
        sums["null_deviance"] += family.total_deviance(y, mu, copies)
        by_row = family.log_likelihood(y, mu, ones, ones)
        sums["likelihood"] += float(by_row @ (ones if copies is None else copies))
    return sums


def _sum_goodness(
    local: LocalProblem, packed: Floats, null_intercept: float, has_trials: bool
) -> Sums:
    matrix, family = local.matrix, local.family
    sums: Sums = dict.fromkeys(("deviance", "null_deviance", "pearson", "likelihood"), 0.0)
    for block in distinct_rows(local.blocks):
        y, prior, weights = block.response[0], prior_weights(block), total_weights(block)
        mu = family.link.inverse(matrix.eta(block, packed)[0])
        null_mu = family.link.inverse(with_offset(block, np.array([null_intercept])))
        sums["deviance"] += family.total_deviance(y, mu, weights)
        sums["null_deviance"] += family.total_deviance(y, null_mu, weights)
        if not family.fixed_dispersion:
            squares = (y - mu) ** 2 / family.variance(mu)
            sums["pearson"] += squares.sum() if weights is None else weights @ squares
        by_row = family.log_likelihood(y, mu, prior, block.response[1] if has_trials else prior)
        by_row = by_row if block.copies is None else by_row * block.copies
        sums["likelihood"] += by_row.sum(where=bool(prior.all()) or prior > 0)
    return sums
