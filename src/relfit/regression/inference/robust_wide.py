"""Robust covariances for a model with one wide factor, in which the meat M = L L' is sparse."""

import math
from typing import Any

import numpy as np

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.regression.matrix.effects import EffectCodes
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.sparse_covariance import SparseCovariance
from relfit.regression.result import FitResult
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.elimination import eliminate
from relfit.regression.solvers.irls import vcov_root_at
from relfit.regression.solvers.level_sums import Weigher, WorkingRows, level_sums
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.regression.solvers.wide_factor import BYTES_PER_ENTRY, WideFactor
from relfit.runtime import Sums

_TOO_WIDE = "robust errors for so wide a model do not fit in memory_limit. Raise it."


def wide_sandwich(
    fit: FitResult, problem: FitProblem, budget: MemoryBudget, is_clustered: bool
) -> tuple[SparseCovariance, int]:
    """B M B with no correction, and the number of clusters that have any weight."""
    from scipy import sparse

    if (wide := WideFactor.find(problem, budget)) is None:
        raise FitError(_TOO_WIDE)
    aliased = fit.aliased[wide.others]
    problem = find_basis(wide.narrow, aliased).problem
    parameters = problem.from_design_basis(wide.narrowed(fit.parameters))
    at, rows = eliminate(problem, parameters), WorkingRows.at(problem, parameters)
    assert at.gram is not None
    bread = vcov_root_at(problem, problem.evaluate(parameters), aliased, at)
    root, clusters = _cluster_scores(rows) if is_clustered else (_meat_root(rows), 0)
    slopes, levels = root[: problem.width], root[problem.width :]
    own = sparse.diags_array(at.gram.inverse_diagonal) @ levels
    # The clusters of a reference cell enter many coefficients.
    uses = np.diff(wide.widening.tocsc().indptr)[problem.width :]
    if BYTES_PER_ENTRY / 2 * (uses - 1.0).clip(0) @ np.diff(levels.indptr) > budget.solver_bytes:
        raise FitError(_TOO_WIDE)
    shared = slopes - sparse.csr_array(at.projection).T @ levels
    return wide.covariance(problem, at, own, bread @ bread.T, shared), clusters


def _meat_root(rows: WorkingRows) -> Any:
    """L with L L' = Σ r² z z', for the rows z of [X D]. D's block of that is diagonal."""
    from scipy import sparse

    rows = WorkingRows(rows.problem, rows.weigher._replace(kind="squared scores"))
    gram, cross, _ = level_sums(rows)
    cross, sizes = sparse.csr_array(cross[:, : rows.problem.width]), np.sqrt(gram.diagonal)
    by_level = cross.T @ sparse.diags_array(1 / np.where(sizes > 0, sizes, math.inf))
    meat = rows.problem.matrix.unpack_gram(rows.sum(_sum_gram)["gram"])
    norms = np.sqrt(np.where(meat.diagonal() > 0, meat.diagonal(), 1))
    values, vectors = np.linalg.eigh((meat - by_level @ by_level.T) / np.outer(norms, norms))
    within = sparse.csr_array(norms[:, None] * vectors * np.sqrt(np.maximum(values, 0)))
    return sparse.block_array([[by_level, within], [sparse.diags_array(sizes), None]], format="csr")


def _cluster_scores(rows: WorkingRows) -> tuple[Any, int]:
    """Σ r z in each cluster, as a column, and how many clusters have any weight."""
    problem: FitProblem = rows.problem
    count, layout = (
        len(problem.frame.group_levels),
        rows.effects.codes.beside(problem.matrix.layout),
    )
    parts = problem.gather(_local_scores, rows.weigher, MatrixOperator(layout, rows=0), count)
    scores, weights = map(sum, zip(*parts, strict=True))
    return (scores @ layout.packing()).T.tocsr(), int(np.count_nonzero(weights))


def _sum_gram(local: LocalProblem, weigher: Weigher, codes: EffectCodes) -> Sums:
    gram = np.zeros(local.matrix.gram_size)
    for block, weights, _ in weigher.rows(local):
        local.matrix.sandwich(block, weights, gram)
    return {"gram": gram}


def _local_scores(
    local: LocalProblem, weigher: Weigher, matrix: MatrixOperator, count: int
) -> tuple[Any, Floats]:
    from scipy import sparse

    total, cluster_weights = sparse.csr_array((count, matrix.positions)), np.zeros(count)
    for block, _, scores in weigher.rows(local):
        assert block.groups is not None
        places = block.groups, np.arange(len(block))
        total += sparse.csr_array((scores, places), (count, len(block))) @ matrix.sparse(block)
        cluster_weights += np.bincount(block.groups, block.weights, count)
    return total, cluster_weights
