"""The negative binomial's theta by maximum likelihood, in turns with IRLS."""

from dataclasses import replace

import numpy as np
from scipy.special import digamma, polygamma

from relfit.arrays import Floats
from relfit.errors import warn
from relfit.formula.blocks import Block
from relfit.regression.families import NegativeBinomial
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.rows import prior_weights, with_offset
from relfit.regression.solvers.basis import Basis
from relfit.regression.solvers.irls import irls
from relfit.regression.solvers.solution import Solution
from relfit.runtime import SpillBuffer, Sums

_LARGEST_THETA = 1e6
_MAX_TURNS = 50


def estimate_theta(basis: Basis) -> Solution:
    """The joint optimum. The solution's family carries theta."""
    solution = irls(basis)
    for _ in range(_MAX_TURNS):
        before = _theta(solution.problem)
        problem = _best_theta(solution.problem, solution.beta)
        # Under separation a warm start would push the diverging estimates further each turn.
        separated = solution.diverging is not None and solution.diverging.any()
        solution = irls(replace(basis, problem=problem), None if separated else solution.beta)
        if _agree(before, _theta(problem)):
            break
    else:
        return replace(solution, converged=False)
    if _theta(problem) == _LARGEST_THETA:
        warn("theta runs off to infinity: the counts vary no more than the poisson family allows")
    return solution


def theta_std_error(problem: Problem, beta: Floats) -> float:
    information = problem.sum(_derivatives, problem.products.pack(beta[None]))["information"]
    return float(information**-0.5) if information > 0 else np.nan


def _theta(problem: Problem) -> float:
    assert isinstance(problem.family, NegativeBinomial)
    return problem.family.theta


def _agree(before: float, after: float) -> bool:
    # The likelihood is ever flatter in a large theta, so less can be asked of one.
    return abs(after - before) <= 1e-9 * after * (1 + (after / 100) ** 2)


def _best_theta(problem: Problem, beta: Floats) -> Problem:
    """Newton's method in log theta, by steps of at most 1."""
    packed = problem.products.pack(beta[None])
    for _ in range(_MAX_TURNS):
        theta, sums = _theta(problem), problem.sum(_derivatives, packed)
        slope = theta * sums["score"]
        curvature = theta**2 * sums["information"] - slope
        step = slope / curvature if curvature > abs(slope) else np.sign(slope)
        moved = min(float(theta * np.exp(step)), _LARGEST_THETA)
        problem = replace(problem, family=NegativeBinomial(problem.family.link, moved, True))
        if _agree(theta, moved):
            break
    return problem


def _derivatives(
    products: Products, family: NegativeBinomial, packed: Floats, buffer: SpillBuffer[Block]
) -> Sums:
    theta, score, information = family.theta, 0.0, 0.0
    for block in buffer:
        y, weights = block.response[0], prior_weights(block)
        mu = family.link.inverse(with_offset(block, products.times(block, packed)[0]))
        # The gamma functions are slow, and counts repeat.
        counts, where = np.unique(y, return_inverse=True)
        mass = np.bincount(where, weights)
        total = theta + mu
        score += mass @ (digamma(theta + counts) - digamma(theta))
        score += weights @ ((mu - y) / total - np.log1p(mu / theta))
        information += mass @ (polygamma(1, theta) - polygamma(1, theta + counts))
        information -= weights @ ((mu**2 + theta * y) / (theta * total**2))
    return {"score": score, "information": information}
