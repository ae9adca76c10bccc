"""Robust and clustered covariances: bread, meat, bread."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula.blocks import Block
from relfit.regression.budget import make_room
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.rows import prior_weights, take, with_offset, working
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.expansion import expand
from relfit.regression.solvers.irls import covariance_root
from relfit.runtime import SpillBuffer, Sums

if TYPE_CHECKING:
    from relfit.regression.model import Model

_CLUSTER_SUMS_A_PASS = 4_000_000
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Sandwich:
    """A kind of robust covariance."""

    kind: str
    cluster_by: str | None

    def of_model(self, model: Model) -> tuple[Floats, str]:
        """F, with F F' the robust covariance, and a description of it."""
        if model.df_residual < 1:
            raise FitError("robust errors need more rows than coefficients")
        inputs, aliased = model._required_inputs(), np.isnan(model._beta)
        with inputs.revisiting(
            model._design, model._family, model.nobs, self.cluster_by
        ) as problem:
            make_room(problem, inputs, "irls", penalised=False)
            problem = find_basis(problem, aliased).problem
            return self.at(problem, problem.from_design_basis(np.nan_to_num(model._beta)), aliased)

    def at(self, problem: Problem, beta: Floats, aliased: Mask) -> tuple[Floats, str]:
        """The same, for a `beta` in the problem's basis. F is in the design's."""
        nobs, point = problem.survey.nobs, expand(problem, beta)
        bread, spare = covariance_root(problem, point, aliased), nobs - np.count_nonzero(~aliased)
        # Scores are squared, so they must not carry the size of the weights.
        unit = problem.survey.weight / nobs
        packed, description = problem.products.pack(beta[None]), self.kind
        if self.cluster_by is None:
            meat = problem.products.unpack_gram(problem.sum(_sum_meat, packed, unit)["meat"])
            correction = nobs / spare if self.kind == "HC1" else 1.0
        else:
            meat, clusters = _clustered_meat(problem, packed, unit)
            if clusters < 2:
                raise FitError(f"clustered errors need 2 or more values of {self.cluster_by!r}")
            correction = clusters / (clusters - 1)
            correction *= (nobs - 1) / spare if self.kind == "HC1" else 1.0
            description += f", in {clusters:,} clusters by {self.cluster_by}"
        bread *= math.sqrt(unit)
        spreads, directions = np.linalg.eigh(bread.T @ meat @ bread)
        # Few clusters leave the covariance singular, and tests must be able to tell.
        typical = max(spreads.max(initial=0), point.deviance / problem.survey.weight)
        spreads[spreads < _ROUNDING * typical] = 0
        root = bread @ (directions * np.sqrt(correction * spreads))
        return problem.to_design_basis(root), description


def _clustered_meat(problem: Problem, packed: Floats, unit: float) -> tuple[Floats, int]:
    """Also counts the clusters that have any weight."""
    meat, groups, clusters = np.zeros((problem.width, problem.width)), problem.frame.group_levels, 0
    step = max(1, _CLUSTER_SUMS_A_PASS // len(problem.products.columns))
    for low in range(0, len(groups), step):
        sums = problem.sum(_sum_cluster_scores, packed, low, min(low + step, len(groups)))
        scores = problem.products.unpack(sums["scores"].T) / unit
        meat += scores.T @ scores
        clusters += int(np.count_nonzero(np.round(sums["rows"])))
    return meat, clusters


def _scores(products: Products, family: Family, packed: Floats, block: Block) -> Floats:
    eta = with_offset(block, products.times(block, packed)[0])
    return working(family, block.response[0], prior_weights(block), eta).scores


def _sum_meat(
    products: Products, family: Family, packed: Floats, unit: float, buffer: SpillBuffer[Block]
) -> Sums:
    meat = np.zeros(products.gram_size)
    for block in buffer:
        products.add_gram(meat, block, (_scores(products, family, packed, block) / unit) ** 2)
    return {"meat": meat}


def _sum_cluster_scores(
    products: Products,
    family: Family,
    packed: Floats,
    low: int,
    high: int,
    buffer: SpillBuffer[Block],
) -> Sums:
    sums = np.zeros((len(products.columns), high - low))
    weighted = np.zeros(high - low)
    for whole in buffer:
        assert whole.groups is not None
        rows = np.flatnonzero((whole.groups >= low) & (whole.groups < high))
        if len(rows):
            block = take(whole, rows)
            scores = _scores(products, family, packed, block)
            weighted += np.bincount(whole.groups[rows] - low, prior_weights(block) > 0, high - low)
            for places, values in products.entries(block):
                np.add.at(
                    sums.ravel(), places * (high - low) + whole.groups[rows] - low, values * scores
                )
    return {"scores": sums, "rows": weighted}
