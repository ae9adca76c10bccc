"""Leverage, h = w x'(X'WX)⁻¹x for the working weights w, and Cook's distance."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula import Block
from relfit.regression.matrix.effects import EffectCodes
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.prediction import scoring
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.result import FitResult
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.elimination import Elimination, eliminate
from relfit.regression.solvers.irls import vcov_root_at
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.training_data import TrainingData, require_training

EXACT_LEVERAGE = 1 - 1e-9
"""From here on a row is fitted exactly, and its residual is only rounding."""


@dataclass(frozen=True)
class UnitLeverage:
    """x'(X'WX)⁻¹x of each row: |x'F|², and what an absorbed effect adds."""

    matrix: MatrixOperator
    packed: Floats
    effect: tuple[EffectCodes, Floats] | None
    """With 1 / Σ w of each level."""

    @classmethod
    def of(cls, problem: FitProblem, at: Elimination, matrix: MatrixOperator, root: Floats) -> Self:
        """`root` is F, for the columns of `matrix`, from which the effect is projected out."""
        if not problem.effects or not at.gram:
            return cls(matrix, matrix.pack(root.T), None)
        return cls(matrix, matrix.pack(root.T), (problem.effects.codes, at.gram.inverse_diagonal))

    def __call__(self, block: Block) -> Floats:
        squares = scoring.projected_norms(self.matrix, self.packed, block) ** 2
        if self.effect:
            squares += self.effect[1][self.effect[0].levels(block)[0]]
        return squares


def leverage(fit: FitResult, training: TrainingData | None) -> Floats:
    return np.concatenate([[], *(rows.pad(h) for rows, h in _leverages(fit, training))])


def cooks_distance(fit: FitResult, training: TrainingData | None) -> Floats:
    pieces, scale = [np.empty(0)], fit.dispersion * fit.rank
    for rows, h in _leverages(fit, training):
        y, weights = rows.block.response[0], prior_weights(rows.block)
        with np.errstate(all="ignore"):
            pearson = scoring.RESIDUALS["pearson"](fit.family, y, weights, rows.eta, rows.mu)
            pieces.append(rows.pad(np.where(h < 1, (pearson / (1 - h)) ** 2 * h / scale, np.nan)))
    return np.concatenate(pieces)


def _leverages(
    fit: FitResult, training: TrainingData | None
) -> Iterator[tuple[scoring.ScoredBatch, Floats]]:
    training = require_training(training)
    unit = _unit_leverage(fit, training)
    for rows in scoring.score_batches(fit, ScoringData(training.source, True, True), response=True):
        h = np.empty(0)
        if len(block := rows.block):
            h = fit.family.working(block.response[0], block.weights, rows.eta).weights * unit(block)
        yield rows, np.where(h < EXACT_LEVERAGE, h, 1)


def _unit_leverage(fit: FitResult, training: TrainingData) -> Callable[[Block], Floats]:
    if len(fit.design.effects) > 1:
        raise FitError(
            "leverage takes one absorbed effect at most. Keep the largest after the |, and enter "
            "the others as factors."
        )
    if fit.sparse_covariance and not fit.info.robust and fit.dispersion > 0:
        errors = scoring.link_errors(fit, fit.nobs)
        return lambda block: errors(block) ** 2 / fit.dispersion
    fit.require_vcov_root()
    # The fit's own covariance may be robust, or 0, so X'WX is summed again.
    with training.reload(fit) as problem:
        training.budget.reserve(problem, "irls", penalised=False)
        problem = find_basis(problem, fit.aliased).problem
        parameters = problem.from_design_basis(fit.stacked)
        at = eliminate(problem, parameters)
        root = at.residual_of(vcov_root_at(problem, problem.evaluate(parameters), fit.aliased, at))
        root = problem.to_design_basis(root) / problem.scaling.response
    matrix = MatrixOperator(fit.design.layout_with_effects, rows=fit.nobs)
    return UnitLeverage.of(problem, at, matrix, root)
