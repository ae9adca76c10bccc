"""The pass that IRLS makes in each iteration."""

from typing import NamedTuple

import numpy as np

from relfit.arrays import Floats
from relfit.formula import Block
from relfit.regression.likelihoods.base import Family
from relfit.regression.matrix.rows import distinct, prior_weights, total_weights
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.runtime import Sums


class NormalEquations(NamedTuple):
    """X'WX step = X'W(z - X beta), for the working weights W and the working response z."""

    deviance: float
    gram: Floats
    """X'WX, packed; empty unless asked for."""
    score: Floats
    """X'W(z - X beta), (p,)."""
    eta_square: float
    """eta' W eta, which sets the level of rounding noise."""

    @property
    def total_weight(self) -> float:
        return float(self.gram[0])  # `Block.values[0]` is all ones.


def normal_equations(
    problem: FitProblem, beta: Floats | None, gram: bool = True
) -> NormalEquations:
    """Sum them at `beta`. Without one, start as R does: means from the response, and beta = 0."""
    packed = None if beta is None else problem.matrix.pack(beta[None])
    sums = problem.sum(_sum_equations, packed, problem.response.mean, gram)
    score = problem.matrix.unpack(sums["score"])
    return NormalEquations(float(sums["deviance"]), sums["gram"], score, float(sums["eta_square"]))


def _sum_equations(
    local: LocalProblem, packed: Floats | None, mean: float, with_gram: bool
) -> Sums:
    matrix, family, blocks = local
    deviance = eta_square = 0.0
    score, gram = np.zeros(matrix.positions), np.zeros(matrix.gram_size if with_gram else 0)
    for block in map(distinct, blocks):
        eta = _initial_eta(family, block, mean) if packed is None else matrix.eta(block, packed)[0]
        block_deviance, weights, scores = family.working(
            block.response[0], total_weights(block), eta
        )
        if packed is None:
            scores = scores + weights * (eta if block.offset is None else eta - block.offset)
        deviance += block_deviance
        eta_square += float((weights * eta) @ eta)
        if with_gram:
            score += matrix.sandwich(block, weights, gram, scores)
        else:
            score += matrix.transpose_matvec(block, scores[None])[0]
    return {"deviance": deviance, "eta_square": eta_square, "score": score, "gram": gram}


def _initial_eta(family: Family, block: Block, mean: float) -> Floats:
    eta = family.link.link(family.initial_mu(block.response[0], prior_weights(block)))
    usable = np.isfinite(eta)
    if family.link.positive_eta:
        usable &= eta > 0
    return eta if usable.all() else np.where(usable, eta, family.link.link(np.array([mean])))
