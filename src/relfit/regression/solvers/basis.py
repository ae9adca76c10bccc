"""Find the aliased columns, and a basis in which X'WX is as accurate as a QR factorisation.

X'WX squares the condition number, so it alone can neither resolve a cubic in a calendar year nor
tell such a column from a truly dependent one. So each column in doubt is replaced, row by row,
by its residual on the columns before it, and X'WX is summed again. A well-conditioned design has
no such column, and pays nothing. Absorbed effects count as coming before all the columns.
"""

from dataclasses import dataclass

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.interface import LossAtPoint
from relfit.regression.matrix.cholesky import InverseCholesky, inverse_cholesky
from relfit.regression.solvers.elimination import Elimination, eliminate
from relfit.regression.solvers.problem import FitProblem

# Ratios of a column's squared residual to its squared norm.
ALIAS_TOLERANCE = 1e-11**2  # R's tolerance in glm
_UNRESOLVED_PIVOT = 1e-10
_ZERO_PIVOT = 1e-12

_MAX_AMPLIFICATION = 1e6
# A substituted column is dense, so a long table gets fewer.
_SUBSTITUTIONS, _SUBSTITUTED_NUMBERS = (128, 2048), 1 << 24
_MAX_ROUNDS = 10


@dataclass(frozen=True)
class Basis:
    problem: FitProblem
    aliased: Mask
    """Of the columns. `Likelihood.aliased_parameters` gives those of the parameters."""
    beta: Floats
    """The first iterate of IRLS, stacked: a by-product of the search."""
    cholesky: InverseCholesky | None
    """Of X'WX; kept only for least squares, where W never changes."""
    rms: Floats
    """The root mean square of each column, before any substitution."""
    null_vectors: Floats
    """(columns, k): X n = 0 for each aliased column that is neither empty nor excluded."""
    fingerprint: Floats
    """The cosine of each column with the first working response. It depends on the rows, in any
    order, but not on the other columns, so two models of the same rows agree on it."""
    elimination: Elimination
    """Of the effects, at the weights that `cholesky` and `null_vectors` were found with."""


def find_basis(
    problem: FitProblem, excluded: Mask | None = None, tolerance: Floats | float = ALIAS_TOLERANCE
) -> Basis:
    """Columns in `excluded` count as aliased. `tolerance` may be given for each column."""
    excluded = np.zeros(problem.width, bool) if excluded is None else excluded
    aliased, rounds = excluded.copy(), 0
    remaining = int(np.clip(_SUBSTITUTED_NUMBERS // problem.frame.rows, *_SUBSTITUTIONS))
    problem = problem.with_effect_values(None)
    while True:
        start, elimination = _initial_equations(problem), eliminate(problem, None)
        gram = problem.matrix.unpack_gram(start.curvature)
        diagonal = gram.diagonal().copy()
        if not rounds:
            squared_norms, norms = diagonal, np.sqrt(diagonal) * np.sqrt(start.eta_square)
            fingerprint = start.score / np.where(norms > 0, norms, 1)
        min_pivots = np.maximum(_UNRESOLVED_PIVOT * diagonal, tolerance * squared_norms)
        gram -= elimination.explained
        cholesky = inverse_cholesky(gram, np.where(aliased, np.inf, min_pivots))

        aliased |= ~cholesky.kept & (min_pivots <= tolerance * squared_norms)
        amplification = np.einsum("ij,ij,i->j", cholesky.inverse, cholesky.inverse, diagonal)
        doubtful = np.where(cholesky.kept, amplification > _MAX_AMPLIFICATION, ~aliased)
        # Dummies are either dependent or far from it, so a zero pivot needs no second pass.
        # Nor can a column have one when there are too many, as in a slope for each of many levels.
        trusted = problem.indicator_columns() | (np.count_nonzero(doubtful) > remaining)
        dependent = doubtful & trusted & (cholesky.pivots <= _ZERO_PIVOT * diagonal)
        doubtful &= ~dependent
        aliased |= dependent & (np.cumsum(doubtful) == 0)

        columns = np.flatnonzero(doubtful)[:remaining]
        if not len(columns) or rounds == _MAX_ROUNDS:
            rms = np.sqrt(squared_norms / (start.total_weight or 1))
            solved, _ = elimination.solve(cholesky, start.score)
            return Basis(
                problem,
                aliased=~cholesky.kept,
                beta=problem.likelihood.first_iterate(problem, solved, ~cholesky.kept),
                cholesky=cholesky if problem.likelihood.least_squares else None,
                rms=rms,
                null_vectors=cholesky.inverse[:, ~cholesky.kept & ~excluded & (rms > 0)],
                fingerprint=fingerprint,
                elimination=elimination,
            )
        combinations = cholesky.inverse[:, columns] / cholesky.inverse[columns, columns]
        problem = problem.substitute(columns, elimination.residual_of(combinations).T)
        remaining, rounds = remaining - len(columns), rounds + 1
        del cholesky, gram, elimination  # A wide model has no memory for a second copy of these.


def _initial_equations(problem: FitProblem) -> LossAtPoint:
    start = problem.likelihood.initial_equations(problem)
    if np.isfinite(start.curvature).all() and np.isfinite(start.score).all():
        return start
    if not isinstance(problem.likelihood, GlmLikelihood):
        raise FitError("the response or the weights are so large that they overflow. Rescale them.")
    raise FitError(
        f"the fit cannot start: the {problem.family.link.name} link cannot reach this "
        "response, or the response or the weights are so large that they overflow. "
        "Choose another link, or rescale the data."
    )
