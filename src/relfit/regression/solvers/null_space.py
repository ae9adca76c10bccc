"""Find the null vectors of a design, from X'WX or without it. See `Estimability`."""

from functools import partial

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError, some_of
from relfit.formula import Block
from relfit.regression.matrix.estimability import Estimability
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.solvers.basis import Basis
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.regression.solvers.training_sets import TrainingSet
from relfit.runtime import SpillBuffer, Sums

# Numeric columns differ in how exactly they are collinear, so they share a few vectors, not one.
_NUMERIC_VECTORS = 4
_SLACK = 100
# Shares of the largest |n_j| rms(x_j) of a null vector n.
_NOISE = 1e-11
_NUMERIC_TOLERANCE = 1e-9
_DUMMY_TOLERANCE = 1e-7

_MAX_ITERATIONS = 5_000
_ITERATION_TOLERANCE = 1e-12


def from_basis(basis: Basis) -> Estimability | None:
    """The estimability of a design with aliased columns or with effects, stacked.

    Raises if some columns are only nearly aliased.
    """
    checks = [x for x in (_of_columns(basis), _of_effects(basis.problem)) if x]
    if not checks:
        return None
    return Estimability(
        np.vstack([x.vectors for x in checks]), np.hstack([x.slack for x in checks])
    )


def _of_effects(problem: FitProblem) -> Estimability | None:
    """Rules out a level that has no rows, and levels from different components."""
    effects = problem.effects
    if effects is None or (effects.null_vector is None and effects.present.all()):
        return None
    known = [] if effects.null_vector is None else [effects.null_vector]
    vectors = np.pad(np.reshape(known, (-1, len(effects.free))), ((0, 0), (problem.width, 0)))
    largest = np.maximum(_residuals(problem, vectors)[0], _NOISE)
    return _estimability(problem, vectors, largest, np.pad(~effects.present, (problem.width, 0)))


def _of_columns(basis: Basis) -> Estimability | None:
    if not basis.aliased.any():
        return None
    problem, columns = basis.problem, np.flatnonzero(basis.aliased & (basis.rms > 0))
    dummy = problem.indicator_columns()[columns]
    group = np.where(dummy, _NUMERIC_VECTORS, np.cumsum(~dummy) % _NUMERIC_VECTORS)
    groups = np.unique(group)
    members = group[:, None] == groups
    weights = _random_weights(len(columns)) / np.where(dummy, 1, basis.rms[columns])
    vectors = basis.elimination.residual_of(basis.null_vectors @ (members * weights[:, None]))
    rms = np.pad(basis.rms, (0, len(vectors) - problem.width), constant_values=1)
    vectors = _without_noise(problem, vectors, rms)
    largest, typical = _residuals(problem, vectors)

    # `find_basis` substitutes only so many doubtful columns, and takes the rest for aliased.
    limits = np.where(groups == _NUMERIC_VECTORS, _DUMMY_TOLERANCE, _NUMERIC_TOLERANCE)
    inexact = typical > limits * (np.abs(vectors) * rms).max(axis=1)
    if problem.effects and problem.effects.design_columns is not None:
        columns = problem.effects.design_columns[columns]
    if names := [problem.design.names[j] for j in columns[members[:, inexact].any(axis=1)]]:
        raise FitError(
            f"too many columns are nearly collinear to be fitted accurately, among {some_of(names)}"
            ". Centre their numeric variables, as in I(time - mean(time)), use poly(), or drop "
            "some."
        )
    return _estimability(
        problem, vectors, largest, np.pad(basis.aliased, (0, len(rms) - problem.width)) & (rms == 0)
    )


def from_conjugate_gradients(
    problem: FitProblem, train: TrainingSet, free: Mask | bool = True
) -> tuple[Estimability | None, bool]:
    """The estimability of the `free` columns, and whether those that vary are collinear."""
    constant = free & train.constant & (train.means != 0) & problem.design.intercept
    empty = free & train.empty & ~constant
    found = _random_null_vector(problem, train, free & ~constant & ~empty)
    vectors = [] if found is None else [problem.undo_substitutions(found)]
    if constant.any():
        vector = np.zeros(problem.width)
        vector[constant] = _random_weights(constant.sum()) / train.means[constant]
        vector[0] = -vector @ train.means
        vectors.append(vector)
    if not vectors and not empty.any():
        return None, False
    stacked = np.reshape(vectors, (-1, problem.width))
    largest, _ = _residuals(problem, stacked)
    return _estimability(problem, stacked, largest, empty), found is not None


def _random_null_vector(problem: FitProblem, train: TrainingSet, free: Mask) -> Floats | None:
    """r - b for a random r, where b solves X'WX b = X'WX r; None if X has full rank."""
    from scipy.sparse.linalg import LinearOperator, cg

    objective, matrix = train.objective, problem.matrix

    def gram_matvec(theta: Floats) -> Floats:
        packed = matrix.pack(objective.uncentred(theta * free)[None])
        total = matrix.unpack(problem.sum(_sum_gram_matvec, packed)["total"])
        centred = total - objective.centres * total[0]
        return np.where(free, centred / (objective.scales * objective.weight), 0)

    start = free * np.random.default_rng(0).standard_normal(problem.width)
    gram = LinearOperator((problem.width, problem.width), gram_matvec, dtype=float)
    solved, _ = cg(gram, gram_matvec(start), rtol=_ITERATION_TOLERANCE, maxiter=_MAX_ITERATIONS)
    residual = start - solved
    if not residual @ gram_matvec(residual) < _ITERATION_TOLERANCE * (residual @ residual):
        return None
    return objective.uncentred(
        np.where(np.abs(residual) > _NUMERIC_TOLERANCE * np.abs(residual).max(), residual, 0)
    )


def _random_weights(count: int) -> Floats:
    """Multipliers under which no two null vectors cancel."""
    return np.random.default_rng(0).uniform(1, 2, count)


def _without_noise(problem: FitProblem, vectors: Floats, rms: Floats) -> Floats:
    """(columns, k) in the problem's basis to (k, columns), with zeros in place of rounding."""
    vectors = problem.undo_substitutions(vectors).T
    parts = np.abs(vectors) * rms
    return np.where(parts > _NOISE * parts.max(axis=1, keepdims=True), vectors, 0)


def _residuals(problem: FitProblem, vectors: Floats) -> tuple[Floats, Floats]:
    """The largest |x'n| of the rows that have weight, and its root mean square."""
    if not len(vectors):
        return np.empty(0), np.empty(0)
    layout = problem.effects.layout if problem.effects else problem.design.layout
    matrix = MatrixOperator(layout, rows=problem.frame.rows)
    found = problem.frame.placed.gather(partial(_partition_residuals, matrix, matrix.pack(vectors)))
    largest, squares = np.swapaxes(found, 0, 1)
    return largest.max(axis=0), np.sqrt(squares.sum(axis=0) / problem.response.weight)


def _estimability(
    problem: FitProblem, vectors: Floats, largest: Floats, empty: Mask
) -> Estimability:
    if empty.any():
        vectors = np.vstack([vectors, empty * _random_weights(len(empty))])
        largest = np.append(largest, 0)
    return Estimability(vectors / problem.divisors(len(empty)), _SLACK * largest)


def _partition_residuals(
    matrix: MatrixOperator, packed: Floats, blocks: SpillBuffer[Block]
) -> Floats:
    largest, squares = np.zeros((2, len(packed)))
    for block in blocks:
        weights, residuals = prior_weights(block), np.abs(matrix.matvec(block, packed))
        largest = np.maximum(largest, residuals.max(axis=1, where=weights > 0, initial=0))
        squares += residuals**2 @ weights
    return np.array([largest, squares])


def _sum_gram_matvec(local: LocalProblem, packed: Floats) -> Sums:
    total = np.zeros(local.matrix.positions)
    for block in local.blocks:
        weighted = local.matrix.matvec(block, packed) * prior_weights(block)
        total += local.matrix.transpose_matvec(block, weighted)[0]
    return {"total": total}
