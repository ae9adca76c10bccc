"""Eliminate absorbed effects from the normal equations of IRLS.

    [X'WX  X'WD] [b]   [X'r]
    [D'WX  D'WD] [a] = [D'r]

With G = (D'WD)⁻¹ D'WX, the slopes b solve (X'WX - X'WD G) b = X'r - G'D'r: the regression on the
projected columns X - D G. Then a = (D'WD)⁻¹ D'r - G b.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from relfit.arrays import Floats
from relfit.formula import BlockLayout
from relfit.regression.matrix.cholesky import InverseCholesky
from relfit.regression.matrix.effect_gram import EffectGram
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.solvers.level_sums import WorkingRows, level_scores, level_sums
from relfit.regression.solvers.problem import FitProblem

_TOLERANCE = 1e-11
_MIN_INFORMATION = 1e-30


@dataclass(frozen=True, eq=False)
class Elimination:
    """At one iterate, for p columns and L levels. Without effects, L is 0."""

    gram: EffectGram | None
    projection: Any
    """G, (L, p): an array, or a sparse one."""
    explained: Floats | float
    """X'WD G, (p, p)."""
    score: Floats
    """D'r."""
    step: Floats
    """(D'WD)⁻¹ D'r."""

    def solve(self, cholesky: InverseCholesky, score: Floats) -> tuple[Floats, float]:
        """Newton's step for the slopes and then the effects, and the fall in deviance it predicts.

        `cholesky` is of X'WX less `explained`, and `score` is X'r.
        """
        reduced = score - self.projection.T @ self.score
        slopes = cholesky.solve(reduced)
        step = np.concatenate([slopes, self.step - self.projection @ slopes])
        return step, float(slopes @ reduced + self.step @ self.score)

    def residual_of(self, combinations: Floats) -> Floats:
        """Extend v, (p, k), to the (p + L, k) for which [X D] gives the projection of X v."""
        if self.gram is None:
            return combinations
        return np.vstack([combinations, -(self.projection @ combinations)])

    def variances(self) -> Floats:
        """Of each free level, were all other parameters known."""
        if self.gram is None:
            return np.empty(0)
        return 1 / np.maximum(self.gram.diagonal, _MIN_INFORMATION)

    def rescored(self, problem: FitProblem, parameters: Floats) -> Self:
        """At other parameters, where W is the same."""
        if self.gram is None:
            return self
        score = level_scores(WorkingRows.at(problem, parameters))
        floor = _TOLERANCE**1.25 * np.sqrt(abs(self.step @ self.score))
        step = self.gram.solve(score[:, None], _TOLERANCE**0.25, floor)[:, 0]
        return replace(self, score=score, step=step)


def eliminate(problem: FitProblem, parameters: Floats | None) -> Elimination:
    """At the slopes and effects in `parameters`; without them, at IRLS's starting means."""
    if (effects := problem.effects) is None:
        width = problem.width if parameters is None else problem.size
        return Elimination(None, np.empty((0, width)), 0.0, np.empty(0), np.empty(0))
    gram, cross, score = level_sums(WorkingRows.at(problem, parameters))
    if effects.is_sparse:
        projection = cross.multiply(gram.inverse_diagonal[:, None]).tocsr()
        explained = (cross.T @ projection).toarray()
        return Elimination(gram, projection, explained, score, score * gram.inverse_diagonal)
    # The score is the last column of `cross`, so that all are solved for together.
    solved, count = np.empty_like(cross), max(1, effects.numbers_per_pass // len(cross))
    for low in range(0, cross.shape[1], count):
        solved[:, low : low + count] = gram.solve(cross[:, low : low + count], _TOLERANCE)
    explained = cross[:, :-1].T @ solved[:, :-1]
    step = solved[:, -1].copy()
    return Elimination(gram, solved[:, :-1], (explained + explained.T) / 2, score, step)


def projected(problem: FitProblem, beta: Floats, at: Elimination | None = None) -> FitProblem:
    """A problem without effects, whose columns are X - D G at the working weights of `beta`.

    At `beta` it has the same linear predictor, so its curvature and its rows' scores are those
    that the slopes have in the fit with dummies. `at` is the elimination there, if it is at hand.
    """
    if problem.effects is None or problem.view is None:
        return problem
    table = np.ascontiguousarray((at or eliminate(problem, problem.stack(beta))).projection)
    values = problem.stack(beta)[problem.width :] + table @ beta
    view = replace(problem.view, values=values, projection=(problem.matrix.layout, table))
    layout = BlockLayout(problem.width, np.arange(-1, problem.width), ())
    matrix = MatrixOperator(layout, rows=problem.frame.rows)
    return replace(problem, matrix=matrix, effects=None, view=view)
