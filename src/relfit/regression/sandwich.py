"""Robust and clustered covariances: bread, meat, bread."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from relfit.arrays import Floats
from relfit.cluster import Shelf, Sums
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

if TYPE_CHECKING:
    from relfit.regression.model import Model

_CLUSTER_SUMS_A_PASS = 4_000_000


def robust_root(model: Model, kind: str, cluster_by: str | None) -> tuple[Floats, str]:
    """F, with F F' the robust covariance, and a description of it."""
    if model.df_residual < 1:
        raise FitError("robust errors need more rows than coefficients")
    inputs = model._required_inputs()
    with inputs.revisiting(model._design, model._family, model.nobs, cluster_by) as problem:
        make_room(problem, inputs, "irls", penalised=False)
        aliased = np.isnan(model._beta)
        problem = find_basis(problem, aliased).problem
        beta = problem.from_design_basis(np.nan_to_num(model._beta))
        bread = covariance_root(problem, expand(problem, beta), aliased)
        packed = problem.products.pack(beta[None])
        if cluster_by is None:
            meat = problem.products.unpack_gram(problem.sum(_sum_meat, packed)["meat"])
            correction = model.nobs / model.df_residual if kind == "HC1" else 1.0
        else:
            clusters = len(problem.frame.group_levels)
            if clusters < 2:
                raise FitError(f"clustered errors need 2 or more values of {cluster_by!r}")
            meat = _clustered_meat(problem, packed, clusters)
            correction = clusters / (clusters - 1)
            correction *= (model.nobs - 1) / model.df_residual if kind == "HC1" else 1.0
            kind += f", in {clusters:,} clusters by {cluster_by}"
    spreads, directions = np.linalg.eigh(bread.T @ meat @ bread)
    root = bread @ (directions * np.sqrt(correction * np.maximum(spreads, 0)))
    return problem.to_design_basis(root), kind


def _clustered_meat(problem: Problem, packed: Floats, clusters: int) -> Floats:
    meat = np.zeros((problem.width, problem.width))
    step = max(1, _CLUSTER_SUMS_A_PASS // len(problem.products.columns))
    for low in range(0, clusters, step):
        sums = problem.sum(_sum_cluster_scores, packed, low, min(low + step, clusters))
        scores = problem.products.unpack(sums["scores"].T)
        meat += scores.T @ scores
    return meat


def _scores(products: Products, family: Family, packed: Floats, block: Block) -> Floats:
    eta = with_offset(block, products.times(block, packed)[0])
    return working(family, block.response[0], prior_weights(block), eta).scores


def _sum_meat(products: Products, family: Family, packed: Floats, shelf: Shelf[Block]) -> Sums:
    meat = np.zeros(products.gram_size)
    for block in shelf:
        products.add_gram(meat, block, _scores(products, family, packed, block) ** 2)
    return {"meat": meat}


def _sum_cluster_scores(
    products: Products, family: Family, packed: Floats, low: int, high: int, shelf: Shelf[Block]
) -> Sums:
    sums = np.zeros((len(products.columns), high - low))
    for whole in shelf:
        assert whole.groups is not None
        rows = np.flatnonzero((whole.groups >= low) & (whole.groups < high))
        if len(rows):
            block = take(whole, rows)
            scores = _scores(products, family, packed, block)
            for places, values in products.entries(block):
                np.add.at(
                    sums.ravel(), places * (high - low) + whole.groups[rows] - low, values * scores
                )
    return {"scores": sums}
