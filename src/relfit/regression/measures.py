"""The last pass of a fit: deviances, dispersion and AIC."""

import math
from dataclasses import dataclass

import numpy as np

from relfit.arrays import Floats
from relfit.formula.blocks import Block
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.rows import (
    counted_weights,
    distinct,
    prior_weights,
    weighted_sum,
    with_offset,
)
from relfit.runtime import SpillBuffer, Sums


@dataclass(frozen=True)
class Measures:
    deviance: float
    null_deviance: float
    dispersion: float
    scale: float
    """The root of the dispersion, in the problem's units."""
    aic: float


def measure(problem: Problem, beta: Floats, rank: int, null_intercept: float) -> Measures:
    """Measure a fit of `rank` coefficients, beside the null model with this intercept."""
    family, survey = problem.family, problem.survey
    packed = problem.products.pack(beta[None])
    sums = problem.sum(_measure, packed, null_intercept, survey.several_trials)
    deviance = max(float(sums["deviance"]), 0.0)
    with np.errstate(all="ignore"):
        likelihood = sums["likelihood"] + family.scale_terms(deviance, survey.nobs, survey.weight)
    likelihood -= survey.nobs * math.log(problem.units.response)
    aic = float(2 * (rank + family.extra_parameters - likelihood))
    if family.name == "poisson" and survey.fractional:
        aic = math.inf
    spare = survey.nobs - rank
    estimated = float(sums["pearson"]) / spare if spare > 0 else math.nan
    dispersion = 1.0 if family.fixed_dispersion else estimated
    squares = np.array([deviance, max(float(sums["null_deviance"]), 0.0), dispersion])
    deviance, null_deviance, own_dispersion = problem.units.deviance(squares).tolist()
    return Measures(deviance, null_deviance, own_dispersion, math.sqrt(dispersion), aic)


def _measure(
    products: Products,
    family: Family,
    packed: Floats,
    null_intercept: float,
    several_trials: bool,
    buffer: SpillBuffer[Block],
) -> Sums:
    sums: Sums = dict.fromkeys(("deviance", "null_deviance", "pearson", "likelihood"), 0.0)
    for block, copies in map(distinct, buffer):
        y, prior = block.response[0], prior_weights(block)
        weights = counted_weights(block, copies)
        mu = family.link.inverse(with_offset(block, products.times(block, packed)[0]))
        null_mu = family.link.inverse(with_offset(block, np.array([null_intercept])))
        trials = block.response[1] if several_trials else prior
        sums["deviance"] += weighted_sum(weights, family.deviance(y, mu))
        sums["null_deviance"] += weighted_sum(weights, family.deviance(y, null_mu))
        if not family.fixed_dispersion:
            sums["pearson"] += weighted_sum(weights, (y - mu) ** 2 / family.variance(mu))
        likelihoods = family.log_likelihood(y, mu, prior, trials) * copies
        sums["likelihood"] += likelihoods.sum(where=bool(prior.all()) or prior > 0)
    return sums
