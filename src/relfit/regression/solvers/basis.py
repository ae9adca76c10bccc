"""Find the aliased columns, and a basis in which X'WX is as accurate as a QR factorisation.

X'WX squares the condition number, so it alone can neither resolve a cubic in a calendar year nor
tell such a column from a truly dependent one. So each column in doubt is replaced, row by row,
by what is left of it after the columns before it, and X'WX is summed again. A well-conditioned
design has no such column, and pays nothing.
"""

from dataclasses import dataclass

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.regression.matrix import InverseRoot, inverse_root
from relfit.regression.problem import Problem
from relfit.regression.solvers.expansion import Expansion, expand

# Ratios of squared lengths: what is left of a column, to the whole.
ALIASED = 1e-11**2  # R's tolerance in glm
_UNRESOLVED = 1e-10
_ROUNDING = 1e-12

_MAX_AMPLIFICATION = 1e6
_MAX_SUBSTITUTIONS = 128
_MAX_ROUNDS = 10


@dataclass(frozen=True)
class Basis:
    problem: Problem
    aliased: Mask
    beta: Floats
    """The first iterate of IRLS, which the search yields on its way."""
    root: InverseRoot | None
    """Kept for least squares, where it never changes."""
    sizes: Floats
    """The root mean square of each column, before any substitution."""
    null_vectors: Floats
    """(columns, k): X n = 0 for each aliased column that is neither empty nor excluded."""
    signature: Floats
    """The cosine of each column with the first working response. It depends on the rows, in any
    order, but not on the other columns, so two models of the same rows agree on it."""


def find_basis(
    problem: Problem, excluded: Mask | None = None, tolerance: Floats | float = ALIASED
) -> Basis:
    """Columns in `excluded` count as aliased. `tolerance` may be given for each column."""
    excluded = np.zeros(problem.width, bool) if excluded is None else excluded
    aliased, room, rounds = excluded.copy(), _MAX_SUBSTITUTIONS, 0
    while True:
        start = _first_expansion(problem)
        gram = problem.products.unpack_gram(start.gram)
        diagonal = gram.diagonal().copy()
        if not rounds:
            lengths, signature = diagonal, _cosines(start, diagonal)
        floors = np.maximum(_UNRESOLVED * diagonal, tolerance * lengths)
        root = inverse_root(gram, np.where(aliased, np.inf, floors))

        aliased |= ~root.kept & (floors <= tolerance * lengths)
        amplification = np.einsum("ij,ij,i->j", root.matrix, root.matrix, diagonal)
        doubtful = np.where(root.kept, amplification > _MAX_AMPLIFICATION, ~aliased)
        # Dummies are either dependent or far from it, so a clean zero needs no second look.
        # Nor can it have one when there are too many, as in a slope for each of many levels.
        trusted = problem.indicators() | (np.count_nonzero(doubtful) > room)
        settled = doubtful & trusted & (root.pivots <= _ROUNDING * diagonal)
        doubtful &= ~settled
        aliased |= settled & (np.cumsum(doubtful) == 0)

        columns = np.flatnonzero(doubtful)[:room]
        if not len(columns) or rounds == _MAX_ROUNDS:
            sizes = np.sqrt(lengths / (start.total_weight or 1))
            return Basis(
                problem,
                aliased=~root.kept,
                beta=root.solve(start.score),
                root=root if problem.family.least_squares else None,
                sizes=sizes,
                null_vectors=root.matrix[:, ~root.kept & ~excluded & (sizes > 0)],
                signature=signature,
            )
        recipes = (root.matrix[:, columns] / root.matrix[columns, columns]).T
        problem = problem.substituted(columns, recipes)
        room, rounds = room - len(columns), rounds + 1
        del root, gram  # A wide model has no room for a second of these.


def _first_expansion(problem: Problem) -> Expansion:
    start = expand(problem, None)
    if not np.isfinite(start.gram).all() or not np.isfinite(start.score).all():
        raise FitError(
            f"the fit cannot start: the {problem.family.link.name} link cannot reach this "
            "response, or the response or the weights are so large that they overflow. "
            "Choose another link, or rescale the data."
        )
    return start


def _cosines(start: Expansion, lengths: Floats) -> Floats:
    scales = np.sqrt(lengths) * np.sqrt(start.size)
    return start.score / np.where(scales > 0, scales, 1)
