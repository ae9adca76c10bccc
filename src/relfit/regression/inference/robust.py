"""Robust covariances B M B, with the bread B = (X'WX)⁻¹ and the meat M = Σ s s'.

The scores s are those of single rows, or the totals of clusters.
"""

import math
from dataclasses import replace

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Block
from relfit.regression.inference.robust_wide import wide_sandwich
from relfit.regression.matrix.rows import prior_weights, take
from relfit.regression.result import FitResult, RobustOptions
from relfit.regression.solvers.basis import at_estimates
from relfit.regression.solvers.elimination import projected
from relfit.regression.solvers.irls import vcov_root_at
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.regression.solvers.wide_factor import WideFactor
from relfit.regression.training_data import TrainingData, require_training
from relfit.runtime import Sums

_CLUSTER_SUMS_PER_PASS = 4_000_000
_ZERO_EIGENVALUE = 1e-14


def with_robust_vcov(
    fit: FitResult, training: TrainingData | None, options: RobustOptions
) -> FitResult:
    if not fit.sparse_covariance:
        fit.require_vcov_root()
    if fit.df_residual < 1:
        raise FitError("robust errors need more rows than coefficients")
    training = require_training(training)
    with training.reload(fit, options.cluster_by) as problem:
        if fit.sparse_covariance:
            wide = WideFactor.find(problem, training.budget)
            covariance, clusters = wide_sandwich(fit, wide, options.cluster_by is not None)
            correction, description = _correction(options, fit.nobs, fit.df_residual, clusters)
            fit = replace(fit, sparse_covariance=covariance.scaled(math.sqrt(correction)))
        else:
            training.budget.reserve(problem, "irls", penalised=False)
            problem, beta = at_estimates(problem, fit.aliased, fit.stacked)
            root, description = robust_vcov_root(problem, beta, fit.aliased, options)
            fit = replace(fit, vcov_root=root)
    return replace(fit, info=replace(fit.info, robust=description), robust_options=options)


def robust_vcov_root(
    problem: FitProblem, beta: Floats, aliased: Mask, options: RobustOptions
) -> tuple[Floats, str]:
    """F with F F' = B M B, and a description. `beta` is in the problem's basis, F the design's."""
    problem = projected(problem, beta)
    nobs, system = problem.response.nobs, problem.evaluate(beta)
    bread = vcov_root_at(problem, system, aliased)
    df_residual = nobs - int(np.count_nonzero(~aliased)) - problem.absorbed_rank
    # Scores are divided by this before they are squared, lest extreme weights overflow.
    mean_weight = problem.response.weight / nobs
    packed, clusters = problem.matrix.pack(beta[None]), 0
    if options.cluster_by is None:
        meat = problem.matrix.unpack_gram(problem.sum(_sum_meat, packed, mean_weight)["meat"])
    else:
        meat, clusters = _clustered_meat(problem, packed, mean_weight)
    correction, description = _correction(options, nobs, df_residual, clusters)
    bread *= math.sqrt(mean_weight)
    eigenvalues, eigenvectors = np.linalg.eigh(bread.T @ meat @ bread)
    # Few clusters leave the covariance singular, and tests must be able to tell.
    scale = max(eigenvalues.max(initial=0), system.deviance / problem.response.weight)
    eigenvalues[eigenvalues < _ZERO_EIGENVALUE * scale] = 0
    root = bread @ (eigenvectors * np.sqrt(correction * eigenvalues))
    return problem.to_design_basis(root), description


def _correction(
    options: RobustOptions, nobs: int, df_residual: int, clusters: int
) -> tuple[float, str]:
    """What the covariance is multiplied by for a small sample, and its description."""
    if options.cluster_by is None:
        return nobs / df_residual if options.type == "HC1" else 1.0, options.type
    if clusters < 2:
        raise FitError(f"clustered errors need 2 or more values of {options.cluster_by!r}")
    correction = clusters / (clusters - 1)
    correction *= (nobs - 1) / df_residual if options.type == "HC1" else 1.0
    return correction, f"{options.type}, in {clusters:,} clusters by {options.cluster_by}"


def _clustered_meat(problem: FitProblem, packed: Floats, mean_weight: float) -> tuple[Floats, int]:
    """M, and the number of clusters that have any weight."""
    meat, groups, clusters = np.zeros((problem.width, problem.width)), problem.frame.group_levels, 0
    step = max(1, _CLUSTER_SUMS_PER_PASS // problem.matrix.positions)
    for low in range(0, len(groups), step):
        sums = problem.sum(_sum_cluster_scores, packed, low, min(step, len(groups) - low))
        scores = problem.matrix.unpack(sums["scores"].T) / mean_weight
        meat += scores.T @ scores
        clusters += int(np.count_nonzero(np.round(sums["rows"])))
    return meat, clusters


def _scores(local: LocalProblem, packed: Floats, block: Block) -> Floats:
    eta = local.matrix.eta(block, packed)[0]
    return local.family.working(block.response[0], block.weights, eta).scores


def _sum_meat(local: LocalProblem, packed: Floats, mean_weight: float) -> Sums:
    meat = np.zeros(local.matrix.gram_size)
    for block in local.blocks:
        local.matrix.sandwich(block, (_scores(local, packed, block) / mean_weight) ** 2, meat)
    return {"meat": meat}


def _sum_cluster_scores(local: LocalProblem, packed: Floats, low: int, count: int) -> Sums:
    """For `count` clusters from `low` on: their scores, (positions, count), and weighted rows."""
    sums, weighted_rows = np.zeros((local.matrix.positions, count)), np.zeros(count)
    for whole in local.blocks:
        assert whole.groups is not None
        rows = np.flatnonzero((whole.groups >= low) & (whole.groups < low + count))
        if len(rows):
            block, clusters = take(whole, rows), whole.groups[rows] - low
            scores = _scores(local, packed, block)
            weighted_rows += np.bincount(clusters, prior_weights(block) > 0, count)
            for positions, values in local.matrix.entries(block):
                np.add.at(sums.ravel(), positions * count + clusters, values * scores)
    return {"scores": sums, "rows": weighted_rows}
