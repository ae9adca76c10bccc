"""The pass that Newton's method needs: the deviance to second order."""

from dataclasses import dataclass

import numpy as np

from relfit.arrays import Floats
from relfit.formula.blocks import Block
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.rows import counted_weights, distinct, prior_weights, with_offset, working
from relfit.runtime import SpillBuffer, Sums


@dataclass(frozen=True)
class Expansion:
    deviance: float
    score: Floats
    """X'W(z - X beta), for the working response z."""
    gram: Floats
    """X'WX, packed; empty unless asked for."""
    size: float
    """eta' W eta, which sets the level of rounding noise."""

    @property
    def total_weight(self) -> float:
        return float(self.gram[0])  # A block's first row is all ones.


def expand(problem: Problem, beta: Floats | None, *, gram: bool = True) -> Expansion:
    """Expand at `beta`. Without one, start as R does: means from the response, and beta = 0."""
    packed = None if beta is None else problem.products.pack(beta[None])
    sums = problem.sum(_expand, packed, problem.survey.mean, gram)
    score = problem.products.unpack(sums["score"])
    return Expansion(float(sums["deviance"]), score, sums["gram"], float(sums["size"]))


def _expand(
    products: Products,
    family: Family,
    packed: Floats | None,
    mean: float,
    with_gram: bool,
    buffer: SpillBuffer[Block],
) -> Sums:
    deviance = size = 0.0
    score = np.zeros(len(products.columns))
    gram = np.zeros(products.gram_size if with_gram else 0)
    for block, copies in map(distinct, buffer):
        y = block.response[0]
        if packed is None:
            eta = _first_eta(family, y, prior_weights(block), mean)
        else:
            eta = with_offset(block, products.times(block, packed)[0])
        rows = working(family, y, counted_weights(block, copies), eta)
        scores = rows.scores
        if packed is None:
            scores = scores + rows.weights * (eta if block.offset is None else eta - block.offset)
        deviance += rows.deviance
        size += float((rows.weights * eta) @ eta)
        if with_gram:
            score += products.add_gram(gram, block, rows.weights, scores)
        else:
            score += products.transposed_times(block, scores[None])[0]
    return {"deviance": deviance, "size": size, "score": score, "gram": gram}


def _first_eta(family: Family, y: Floats, prior: Floats, mean: float) -> Floats:
    eta = family.link.link(family.start(y, prior))
    usable = np.isfinite(eta)
    if family.link.positive_eta:
        usable &= eta > 0
    return eta if usable.all() else np.where(usable, eta, family.link.link(np.array([mean])))
