"""The negative binomial's theta by maximum likelihood, alternating with IRLS for beta."""

from dataclasses import replace

import numpy as np
from scipy.special import digamma, polygamma

from relfit.arrays import Floats
from relfit.errors import warn
from relfit.regression.likelihoods.base import Family
from relfit.regression.likelihoods.families import NegativeBinomial
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.solvers.basis import Basis
from relfit.regression.solvers.irls import irls
from relfit.regression.solvers.problem import FitProblem, LocalProblem, Solution
from relfit.runtime import Sums

_MAX_THETA = 1e6
_MAX_ITERATIONS = 50


def estimate_theta(basis: Basis) -> Solution:
    """The joint optimum. The solution's family carries theta."""
    solution = irls(basis)
    for _ in range(_MAX_ITERATIONS):
        before = _theta(solution.problem.family)
        problem = _optimise_theta(solution.problem, solution.beta)
        # Under separation a warm start would push the diverging estimates further each round.
        start = None if solution.diverging.any() else solution.beta
        solution = irls(replace(basis, problem=problem), start)
        if _is_close(before, _theta(problem.family)):
            break
    else:
        return replace(solution, converged=False)
    if _theta(problem.family) == _MAX_THETA:
        warn("theta runs off to infinity: the counts vary no more than the poisson family allows")
    return solution


def theta_std_error(problem: FitProblem, beta: Floats) -> float:
    information = problem.sum(_sum_derivatives, problem.matrix.pack(beta[None]))["information"]
    return float(information**-0.5) if information > 0 else np.nan


def _theta(family: Family) -> float:
    assert isinstance(family, NegativeBinomial)
    return family.theta


def _is_close(before: float, after: float) -> bool:
    # The likelihood is ever flatter in a large theta, so the tolerance grows with it.
    return abs(after - before) <= 1e-9 * after * (1 + (after / 100) ** 2)


def _optimise_theta(problem: FitProblem, beta: Floats) -> FitProblem:
    """Newton's method in log theta, by steps of at most 1."""
    packed = problem.matrix.pack(beta[None])
    for _ in range(_MAX_ITERATIONS):
        theta, sums = _theta(problem.family), problem.sum(_sum_derivatives, packed)
        slope = theta * sums["score"]
        curvature = theta**2 * sums["information"] - slope
        step = slope / curvature if curvature > abs(slope) else np.sign(slope)
        updated = min(float(theta * np.exp(step)), _MAX_THETA)
        family = NegativeBinomial(problem.family.link, updated, True)
        problem = replace(problem, likelihood=GlmLikelihood(family))
        if _is_close(theta, updated):
            break
    return problem


def _sum_derivatives(local: LocalProblem, packed: Floats) -> Sums:
    matrix, family = local.matrix, local.family
    theta, score, information = _theta(family), 0.0, 0.0
    for block in local.blocks:
        y, weights = block.response[0], prior_weights(block)
        mu = family.link.inverse(matrix.eta(block, packed)[0])
        # The gamma functions are slow, and counts repeat.
        counts, index = np.unique(y, return_inverse=True)
        count_weights = np.bincount(index, weights)
        total = theta + mu
        score += count_weights @ (digamma(theta + counts) - digamma(theta))
        score += weights @ ((mu - y) / total - np.log1p(mu / theta))
        information += count_weights @ (polygamma(1, theta) - polygamma(1, theta + counts))
        information -= weights @ ((mu**2 + theta * y) / (theta * total**2))
    return {"score": score, "information": information}
