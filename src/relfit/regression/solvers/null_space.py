"""Find the null vectors of a design, from X'WX or without it. See `Estimability`."""

from functools import partial

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError, some_of
from relfit.formula.blocks import Block
from relfit.regression.estimability import Estimability
from relfit.regression.families import Family
from relfit.regression.matrix import Products
from relfit.regression.problem import Problem
from relfit.regression.rows import prior_weights
from relfit.regression.solvers.basis import Basis
from relfit.regression.solvers.training import Training
from relfit.runtime import SpillBuffer, Sums

# Numeric columns differ in how exactly they are collinear, so they share a few vectors, not one.
_NUMERIC_VECTORS = 4
_SLACK = 100
# Shares of a vector's largest part, in the root mean square of its column.
_NOISE = 1e-11
_DEPENDENT_NUMBERS = 1e-9
_DEPENDENT_DUMMIES = 1e-7

_MAX_ITERATIONS = 5_000
_ITERATION_TOLERANCE = 1e-12


def from_basis(basis: Basis) -> Estimability | None:
    """The check for a design with aliased columns. Raises if they are only nearly dependent."""
    if not basis.aliased.any():
        return None
    problem, columns = basis.problem, np.flatnonzero(basis.aliased & (basis.sizes > 0))
    dummy = problem.indicators()[columns]
    group = np.where(dummy, _NUMERIC_VECTORS, np.cumsum(~dummy) % _NUMERIC_VECTORS)
    groups = np.unique(group)
    members = group[:, None] == groups
    amounts = _amounts(len(columns)) / np.where(dummy, 1, basis.sizes[columns])
    vectors = _cleaned(problem, basis.null_vectors @ (members * amounts[:, None]), basis.sizes)
    largest, typical = _residuals(problem, vectors)

    # The search for a basis has room to settle only so many doubtful columns.
    limits = np.where(groups == _NUMERIC_VECTORS, _DEPENDENT_DUMMIES, _DEPENDENT_NUMBERS)
    loose = typical > limits * (np.abs(vectors) * basis.sizes).max(axis=1)
    if names := [problem.design.names[j] for j in columns[members[:, loose].any(axis=1)]]:
        raise FitError(
            f"too many columns are nearly collinear to be fitted accurately, among {some_of(names)}"
            ". Centre their numeric variables, as in I(time - mean(time)), or use poly()."
        )
    return _estimability(problem, vectors, largest, basis.aliased & (basis.sizes == 0))


def by_iteration(
    problem: Problem, training: Training, free: Mask
) -> tuple[Estimability | None, bool]:
    """The check for the `free` columns, and whether those of them that vary are collinear."""
    constant = free & training.constant & (training.means != 0) & problem.design.intercept
    empty = free & training.empty & ~constant
    found = _random_null_vector(problem, training, free & ~constant & ~empty)
    vectors = [] if found is None else [problem.unsubstituted(found)]
    if constant.any():
        vector = np.zeros(problem.width)
        vector[constant] = _amounts(constant.sum()) / training.means[constant]
        vector[0] = -vector @ training.means
        vectors.append(vector)
    if not vectors and not empty.any():
        return None, False
    stacked = np.reshape(vectors, (-1, problem.width))
    largest, _ = _residuals(problem, stacked)
    return _estimability(problem, stacked, largest, empty), found is not None


def _random_null_vector(problem: Problem, training: Training, free: Mask) -> Floats | None:
    """What is left of a random vector r, once conjugate gradients have solved X'WX b = X'WX r."""
    from scipy.sparse.linalg import LinearOperator, cg

    objective, products = training.objective, problem.products

    def gram_times(theta: Floats) -> Floats:
        packed = products.pack(objective.beta(theta * free)[None])
        total = products.unpack(problem.sum(_sum_gram_times, packed)["total"])
        centred = total - objective.centres * total[0]
        return np.where(free, centred / (objective.scales * objective.weight), 0)

    start = free * np.random.default_rng(0).standard_normal(problem.width)
    gram = LinearOperator((problem.width, problem.width), gram_times, dtype=float)
    solved, _ = cg(gram, gram_times(start), rtol=_ITERATION_TOLERANCE, maxiter=_MAX_ITERATIONS)
    rest = start - solved
    if not rest @ gram_times(rest) < _ITERATION_TOLERANCE * (rest @ rest):
        return None
    return objective.beta(np.where(np.abs(rest) > _DEPENDENT_NUMBERS * np.abs(rest).max(), rest, 0))


def _amounts(count: int) -> Floats:
    """Multipliers under which no two null vectors cancel."""
    return np.random.default_rng(0).uniform(1, 2, count)


def _cleaned(problem: Problem, vectors: Floats, sizes: Floats) -> Floats:
    """(columns, k) in the problem's basis to (k, columns), with zeros in place of rounding."""
    vectors = problem.unsubstituted(vectors).T
    parts = np.abs(vectors) * sizes
    return np.where(parts > _NOISE * parts.max(axis=1, keepdims=True), vectors, 0)


def _residuals(problem: Problem, vectors: Floats) -> tuple[Floats, Floats]:
    """The largest |x'n| of the rows that have weight, and its root mean square."""
    if not len(vectors):
        return np.empty(0), np.empty(0)
    products = Products(problem.design.layout, rows=problem.frame.rows)
    found = problem.frame.placed.gather(partial(_measure, products, products.pack(vectors)))
    largest, squares = np.swapaxes(found, 0, 1)
    return largest.max(axis=0), np.sqrt(squares.sum(axis=0) / problem.survey.weight)


def _estimability(problem: Problem, vectors: Floats, largest: Floats, empty: Mask) -> Estimability:
    if empty.any():
        vectors = np.vstack([vectors, empty * _amounts(problem.width)])
        largest = np.append(largest, 0)
    return Estimability(vectors / problem.units.columns, _SLACK * largest)


def _measure(products: Products, packed: Floats, buffer: SpillBuffer[Block]) -> Floats:
    largest, squares = np.zeros((2, len(packed)))
    for block in buffer:
        weights, residuals = prior_weights(block), np.abs(products.times(block, packed))
        largest = np.maximum(largest, residuals.max(axis=1, where=weights > 0, initial=0))
        squares += residuals**2 @ weights
    return np.array([largest, squares])


def _sum_gram_times(
    products: Products, family: Family, packed: Floats, buffer: SpillBuffer[Block]
) -> Sums:
    total = np.zeros(len(products.columns))
    for block in buffer:
        weighted = products.times(block, packed) * prior_weights(block)
        total += products.transposed_times(block, weighted)[0]
    return {"total": total}
