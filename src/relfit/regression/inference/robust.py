"""Robust covariances B M B, with the bread B = (X'WX)⁻¹ and the meat M = Σ s s'.

The scores s are those of single rows, or the totals of clusters. HC2 and HC3 enlarge them by their
leverage. With several cluster columns, M sums over every set of them, with alternating signs
(Cameron, Gelbach and Miller 2011).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from relfit.arguments import choice, column_name
from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Block
from relfit.regression.inference.cluster_sums import cluster_sums
from relfit.regression.inference.influence import EXACT_LEVERAGE, UnitLeverage
from relfit.regression.inference.robust_wide import wide_sandwich
from relfit.regression.likelihoods.base import WorkingValues
from relfit.regression.result import FitResult, RobustOptions
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.elimination import Elimination, eliminate, projected
from relfit.regression.solvers.irls import vcov_root_at
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.regression.training_data import TrainingData, require_training
from relfit.runtime import Sums

# A score is divided by (1 - leverage) to this power.
_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
_MAX_CLUSTER_COLUMNS = 6
_ZERO_EIGENVALUE = 1e-14
_USE_HC1 = "Use robust('HC1'), which needs none."


class RobustCovariance(NamedTuple):
    """F diag(signs) F', with F in the design's basis."""

    root: Floats
    signs: Floats | None
    description: str


def robust_options(fit: FitResult, type: str | None, cluster_by: object) -> RobustOptions:
    """From a user's arguments, with sandwich's defaults."""
    given = cluster_by if isinstance(cluster_by, list | tuple) else [cluster_by]
    names = tuple(dict.fromkeys(filter(None, (column_name("cluster_by", x) for x in given))))
    if cluster_by is not None and not 0 < len(names) == len(given) <= _MAX_CLUSTER_COLUMNS:
        raise FitError(f"cluster_by must name 1 to {_MAX_CLUSTER_COLUMNS} different columns")
    default = "HC3" if not names else "HC1" if fit.info.linear else "HC0"
    return RobustOptions(choice("type", default if type is None else type, _POWERS), names)


def with_robust_vcov(
    fit: FitResult, training: TrainingData | None, options: RobustOptions
) -> FitResult:
    _refuse_unsupported(fit, options)
    training = require_training(training)
    with training.reload(fit, options.cluster_by) as problem:
        return robust_fit(fit, problem, training.budget, options)


def robust_fit(
    fit: FitResult, problem: FitProblem, budget: MemoryBudget, options: RobustOptions
) -> FitResult:
    """`problem` holds the fit's rows, with their clusters."""
    _refuse_unsupported(fit, options)
    problem = replace(problem, likelihood=fit.likelihood)
    if fit.sparse_covariance:
        covariance, clusters = wide_sandwich(fit, problem, budget, bool(options.cluster_by))
        factor = _hc1_factor(options, fit.nobs, fit.df_residual)
        factor *= _cluster_factor(options, [0], clusters) if options.cluster_by else 1
        description = _description(options, [clusters])
        fit = replace(fit, sparse_covariance=covariance.scaled(math.sqrt(factor)))
    else:
        budget.reserve(problem, "irls", penalised=False)
        basis = find_basis(problem, fit.aliased)
        problem, beta = basis.problem.split(basis.problem.from_design_basis(fit.stacked))
        at = basis.elimination if basis.cholesky else None
        root, signs, description = robust_covariance(problem, beta, fit.aliased, options, at)
        fit = replace(fit, vcov_root=root, vcov_signs=signs)
    return replace(fit, info=replace(fit.info, robust=description), robust_options=options)


def _refuse_unsupported(fit: FitResult, options: RobustOptions) -> None:
    uses_leverage, effects = _POWERS[options.type] > 0, len(fit.design.effects)
    if fit.sparse_covariance and uses_leverage:
        raise FitError(f"{options.type} needs leverages, and this model is too wide. {_USE_HC1}")
    if not fit.sparse_covariance or len(options.cluster_by) > 1:
        fit.require_vcov_root()
    if fit.df_residual < 1:
        raise FitError("robust errors need more rows than coefficients")
    if uses_leverage and effects > (not options.cluster_by):
        what = (
            "clusters beside absorbed effects" if options.cluster_by else "several absorbed effects"
        )
        raise FitError(
            f"{options.type} needs leverages, which are not found for {what}. {_USE_HC1}"
        )


def robust_covariance(
    problem: FitProblem,
    beta: Floats,
    aliased: Mask,
    options: RobustOptions,
    at: Elimination | None = None,
) -> RobustCovariance:
    """`beta` is in the problem's basis. `at` is the elimination there, if it is at hand."""
    whole, at = problem, at or eliminate(problem, problem.stack(beta))
    problem = projected(whole, beta, at)
    nobs, system = problem.response.nobs, problem.evaluate(beta)
    bread = vcov_root_at(problem, system, aliased)
    # Scores are divided by this before they are squared, lest extreme weights overflow.
    mean_weight = problem.response.weight / nobs
    scores = _RowScores(problem.matrix.pack(beta[None]), mean_weight, _POWERS[options.type])
    counts: list[int] = []
    if options.cluster_by:
        meat, counts = _clustered_meat(problem, scores, bread, options)
    else:
        leverage = UnitLeverage.of(whole, at, problem.matrix, bread) if scores.power else None
        sums = problem.sum(_sum_meat, scores, leverage)
        if exact := round(sums["exact"]):
            raise FitError(
                f"{options.type} is not defined, as {exact:,} of the rows have a leverage of 1, "
                f"like the only row of a level. {_USE_HC1}"
            )
        meat = bread.T @ problem.matrix.unpack_gram(sums["meat"]) @ bread
    df_residual = nobs - int(np.count_nonzero(~aliased)) - problem.absorbed_rank
    values, vectors = np.linalg.eigh(meat * mean_weight)
    # Few clusters leave the covariance singular, and tests must be able to tell.
    scale = max(np.abs(values).max(initial=0), system.deviance / problem.response.weight)
    sizes = np.abs(values) if len(counts) > 1 else values
    noise = scale * (_ZERO_EIGENVALUE + len(values) * np.finfo(float).eps)
    sizes = np.where(sizes < noise, 0, sizes)
    root = bread @ (vectors * np.sqrt(_hc1_factor(options, nobs, df_residual) * sizes))
    negative = (values < 0) & (sizes > 0)
    return RobustCovariance(
        problem.to_design_basis(root * math.sqrt(mean_weight)),
        np.where(negative, -1.0, 1.0) if negative.any() else None,
        _description(options, counts),
    )


def _hc1_factor(options: RobustOptions, nobs: int, df_residual: int) -> float:
    return (nobs - bool(options.cluster_by)) / df_residual if options.type == "HC1" else 1.0


def _cluster_factor(options: RobustOptions, columns: Sequence[int], clusters: int) -> float:
    if clusters < 2:
        name = options.cluster_by[columns[0]]
        raise FitError(f"clustered errors need 2 or more values of {name!r}")
    return 1.0 if _POWERS[options.type] else clusters / (clusters - 1)


def _description(options: RobustOptions, counts: list[int]) -> str:
    each = zip(counts, options.cluster_by, strict=False)
    clusters = " and ".join(f"{count:,} clusters by {name}" for count, name in each)
    return f"{options.type}, in {clusters}" if clusters else options.type


@dataclass(frozen=True)
class _RowScores:
    packed: Floats
    mean_weight: float
    power: float

    def working(self, local: LocalProblem, block: Block) -> WorkingValues:
        eta = local.matrix.eta(block, self.packed)[0]
        working = local.family.working(block.response[0], block.weights, eta)
        return working._replace(scores=working.scores / self.mean_weight)

    def by_position(self, local: LocalProblem, block: Block) -> Any:
        """(rows, positions)."""
        scores = self.working(local, block).scores[:, None]
        if local.matrix.layout.slots:
            return local.matrix.sparse(block).multiply(scores).tocsr()
        return np.multiply(block.values[: local.matrix.positions].T, scores, order="C")

    def moments(self, root: Floats, local: LocalProblem, block: Block) -> Floats:
        """For z = F'x, each row's z [z' s] and then w times that: (rows, 2 r (r + 1))."""
        _, weights, scores = self.working(local, block)
        z = local.matrix.matvec(block, root).T
        outer = z[:, :, None] * np.column_stack([z, scores])[:, None]
        return np.stack([outer, outer * weights[:, None, None]], 1).reshape(len(block), -1)


def _sum_meat(local: LocalProblem, scores: _RowScores, leverage: UnitLeverage | None) -> Sums:
    meat, exact = np.zeros(local.matrix.gram_size), 0
    for block in local.blocks:
        _, weights, own = scores.working(local, block)
        if leverage:
            h = weights * leverage(block)
            exact += int(np.count_nonzero(h >= EXACT_LEVERAGE))
            own = own / np.where(h < EXACT_LEVERAGE, 1 - h, 1) ** scores.power
        local.matrix.sandwich(block, own**2, meat)
    return {"meat": meat, "exact": float(exact)}


def _clustered_meat(
    problem: FitProblem, scores: _RowScores, bread: Floats, options: RobustOptions
) -> tuple[Floats, list[int]]:
    """F'M F for the bread F F', and the number of clusters: by each column, and then by sets."""
    meat, counts, ways = np.zeros_like(bread), [], len(options.cluster_by)
    for size in range(1, ways + 1):
        for columns in combinations(range(ways), size):
            find = _adjusted_products if scores.power else _products
            products, clusters = find(problem, columns, scores, bread)
            meat -= (-1) ** size * _cluster_factor(options, columns, clusters) * products
            counts.append(clusters)
    return meat, counts


def _products(
    problem: FitProblem, columns: Sequence[int], scores: _RowScores, bread: Floats
) -> tuple[Floats, int]:
    matrix, layout = problem.matrix, problem.matrix.layout
    total, clusters, packing = np.zeros_like(bread), 0, layout.packing()
    per_row = len(layout.dense) + len(layout.slots)
    for packed in cluster_sums(problem, columns, scores.by_position, matrix.positions, per_row):
        sums = packed @ packing
        total, clusters = total + sums.T @ sums, clusters + sums.shape[0]
    return bread.T @ total @ bread, clusters


def _adjusted_products(
    problem: FitProblem, columns: Sequence[int], scores: _RowScores, bread: Floats
) -> tuple[Floats, int]:
    """As sandwich, with each cluster's scores s replaced by f(H) s, for f(h) = (1 - h)^-power.

    H = Z Z'W has a row for each of the cluster's. But f(H) = I + Z g(Z'WZ) Z'W for
    g(h) = (f(h) - 1) / h, so sums over the rows are enough.
    """
    total, clusters, size = np.zeros_like(bread), 0, len(bread)
    scale = math.sqrt(scores.mean_weight)
    moments = partial(scores.moments, problem.matrix.pack(bread.T * scale))
    width = 2 * size * (size + 1)
    for sums in cluster_sums(problem, columns, moments, width, width):
        plain, weighted = sums.reshape(len(sums), 2, size, size + 1).swapaxes(0, 1)
        weighted = weighted / scores.mean_weight
        h, axes = np.linalg.eigh(weighted[..., :-1])
        if h.max(initial=0) >= EXACT_LEVERAGE:
            raise FitError(
                "HC2 and HC3 are not defined, as a cluster has a leverage of 1, like one that "
                f"holds all the rows of a level. {_USE_HC1}"
            )
        h = np.maximum(h, 1e-30)[..., None]
        g = np.expm1(-scores.power * np.log1p(-h)) / h
        added = plain[..., :-1] @ (axes @ (g * (axes.swapaxes(1, 2) @ weighted[..., -1:])))
        adjusted = (plain[..., -1] + added[..., 0]) / scale
        total, clusters = total + adjusted.T @ adjusted, clusters + len(sums)
    return total, clusters
