"""Standardise the columns, and evaluate the null model, for all rows and for each fold."""

from dataclasses import dataclass

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula import Block
from relfit.regression.likelihoods.families import QuasiBinomial
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.interface import LossAtPoint, LossRequest
from relfit.regression.likelihoods.response import response_of
from relfit.regression.likelihoods.rowwise import RowLikelihood
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.rows import chunks, prior_weights, take, with_offset
from relfit.regression.matrix.scaling import Scaling
from relfit.regression.solvers.irls import null_fit
from relfit.regression.solvers.objective import EvaluationRequest, Iterate, Objective
from relfit.regression.solvers.penalty import ElasticNet, Penalty
from relfit.regression.solvers.problem import FitProblem, LocalProblem
from relfit.runtime import Sums

# Ratios of a variance to the mean square that it was computed from.
_CONSTANT_RATIO = 1e-12
_OFF_CENTRE_RATIO = 1e-5


@dataclass(frozen=True)
class TrainingSet:
    """All rows, or all but a fold."""

    objective: Objective
    rows: int
    start: Iterate
    constant: Mask
    """Columns other than the intercept that do not vary."""
    empty: Mask
    means: Floats
    """Of each column in all rows, before it was centred."""
    scaling: Scaling
    response_varies: bool
    response_scale: float
    """glmnet divides the ridge penalty by this: for least squares, y's standard deviation."""

    def penalty(self, elastic_net: ElasticNet, factors: Floats, lambda_: float) -> Penalty:
        excluded = self.constant | np.isinf(factors)
        strength = lambda_ / self.scaling.response * np.where(excluded, 0, factors)
        scales = 1 if elastic_net.standardize else self.objective.scales * self.scaling.columns
        with np.errstate(over="ignore"):
            l1 = elastic_net.alpha * strength / scales
            l2 = (1 - elastic_net.alpha) * strength / scales / scales / self.response_scale
        excluded |= np.isinf(l2)
        likelihood = self.objective.likelihood
        held = likelihood.held_at_zero(excluded, penalised=factors > 0)
        l1, l2 = map(likelihood.per_parameter, (l1, l2))
        return Penalty(np.where(held, np.inf, l1), np.where(held, 0, l2))


def training_sets(
    problem: FitProblem, curvature: Curvature, folds: int = 0
) -> tuple[FitProblem, list[TrainingSet]]:
    """The problem with its off-centre columns centred, and its training sets.

    The first set has all rows. Each later one leaves out a fold.
    """
    null = EvaluationRequest(null_fit(problem), curvature)

    def sum_folds() -> list[Sums]:
        parts = problem.sum(_sum_folds, null, problem.response.mean, folds)
        members = np.vstack([np.ones(folds), 1 - np.eye(folds)]) if folds else np.ones((1, 1))
        return [{k: np.tensordot(row, part, 1) for k, part in parts.items()} for row in members]

    sets = sum_folds()
    means, squares = problem.matrix.unpack_moments(sets[0]["moments"]) / sets[0]["response"][0]
    off_centre = (squares - means**2 < _OFF_CENTRE_RATIO * squares) & ~problem.indicator_columns()
    columns = 1 + np.flatnonzero(off_centre[1:])
    if problem.design.intercept and len(columns):
        combinations = np.zeros((len(columns), problem.width))
        combinations[:, 0], combinations[np.arange(len(columns)), columns] = -means[columns], 1
        problem = problem.substitute(columns, combinations)
        sets = sum_folds()
    likelihood, held_out = problem.likelihood, [None, *range(folds)]
    if isinstance(likelihood, RowLikelihood):
        starts = [likelihood.to_evaluation(problem.matrix, sums) for sums in sets]
    else:
        starts = likelihood.evaluate(
            problem, [LossRequest(null.theta, curvature, fold) for fold in held_out]
        )
    each = zip(held_out, sets, starts, strict=True)
    return problem, [_training_set(problem, null, means, *own) for own in each]


def penalised_training_sets(
    problem: FitProblem, curvature: Curvature, folds: list[str]
) -> tuple[FitProblem, list[TrainingSet]]:
    """As `training_sets` for these named folds, but refuses one whose response is constant."""
    problem.likelihood.check_folds(problem, folds)
    problem, sets = training_sets(problem, curvature, len(folds))
    if not isinstance(problem.likelihood, GlmLikelihood):
        return problem, sets
    label = response_of(problem.design).label
    state = "has one class only" if isinstance(problem.family, QuasiBinomial) else "is constant"
    if not sets[0].response_varies:
        raise FitError(f"a penalised fit needs a response that varies, but {label} {state}")
    for fold, train in zip(folds, sets[1:], strict=True):
        if not train.response_varies:
            raise FitError(
                f"with fold {fold} held out, the response {label} {state}. "
                "Choose folds that share its values among them."
            )
    return problem, sets


def _training_set(
    problem: FitProblem,
    null: EvaluationRequest,
    all_means: Floats,
    fold: int | None,
    sums: Sums,
    at_null: LossAtPoint,
) -> TrainingSet:
    intercept = problem.design.intercept
    weight, shifted, shifted_square = sums["response"]
    if weight <= 0:
        raise FitError("all the rows of positive weight lie in one fold. Choose other folds.")
    means, squares = problem.matrix.unpack_moments(sums["moments"]) / weight
    variances = squares - means**2
    constant = variances <= _CONSTANT_RATIO * squares
    scales = np.sqrt(np.where(constant, 1, variances))
    centres = np.where(constant | (not intercept), 0, means)
    constant[:1] &= not intercept
    objective = Objective(problem.likelihood, fold, weight, centres, scales)

    y_variance = shifted_square / weight - (shifted / weight) ** 2
    varies = y_variance > _CONSTANT_RATIO * shifted_square / weight
    if not intercept:
        y_variance += (shifted / weight + problem.response.mean) ** 2
    scale = np.sqrt(y_variance) if problem.likelihood.least_squares and varies else 1.0
    if not np.isfinite(at_null.deviance):
        if not isinstance(problem.likelihood, GlmLikelihood):
            raise FitError("the fit cannot start: the offsets are too extreme")
        raise FitError(
            f"this solver starts from the null model, which has no valid {problem.family.name} "
            f"means under the {problem.family.link.name} link. Add an intercept, or change link=."
        )
    start = objective.iterate(problem.matrix, null, at_null)
    rows, empty = round(float(sums["rows"])), squares == 0
    return TrainingSet(
        objective, rows, start, constant, empty, all_means, problem.scaling, varies, scale
    )


def _sum_folds(local: LocalProblem, null: EvaluationRequest, shift: float, folds: int) -> Sums:
    """Each fold's moments and, if the loss is a sum over rows, its evaluation at the null model."""
    matrix, likelihood, blocks = local
    count, positions, kind = max(folds, 1), matrix.positions, null.curvature
    sums = {
        "rows": np.zeros(count),
        "response": np.zeros((count, 3)),
        "moments": np.zeros((count, 2, positions)),
    }
    if isinstance(likelihood, RowLikelihood):
        sums["deviance"], sums["mu_total"] = np.zeros((2, count))
        sums["score"] = np.zeros((count, likelihood.predictors, positions))
        sums["extra"] = np.zeros((count, likelihood.extras))
        sums["curvature"] = np.array([likelihood.zero_curvature(matrix, kind)] * count)
    moments_in_gram = likelihood.least_squares and kind == "full"
    for whole in blocks:
        for fold in range(count):
            block = take(whole, np.flatnonzero(whole.groups == fold)) if folds else whole
            if not len(block):
                continue
            prior, shifted = prior_weights(block), block.response[0] - shift
            if likelihood.least_squares and block.offset is not None:
                shifted -= block.offset
            sums["rows"][fold] += len(block)
            sums["response"][fold] += prior.sum(), prior @ shifted, prior @ shifted**2
            if not moments_in_gram:
                sums["moments"][fold] += matrix.moments(block, prior)
            if isinstance(likelihood, RowLikelihood):
                _add_null_loss(sums, fold, matrix, likelihood, null, block)
    if moments_in_gram:
        sums["moments"][:] = [matrix.moments_from_gram(gram) for gram in sums["curvature"]]
    return sums


def _add_null_loss(
    sums: Sums,
    fold: int,
    matrix: MatrixOperator,
    likelihood: RowLikelihood,
    null: EvaluationRequest,
    whole: Block,
) -> None:
    coefficients, extras = likelihood.split(null.theta)
    intercepts, curvature = coefficients.sum(axis=1, keepdims=True), sums["curvature"][fold]
    for block in chunks([whole], likelihood.chunk_rows()):
        eta = with_offset(block, intercepts.repeat(len(block), axis=1))
        rows = likelihood.derivatives(block, block.weights, eta, extras)
        score = likelihood.add_curvature(matrix, null.curvature, curvature, block, rows)
        sums["deviance"][fold] += rows.deviance
        sums["mu_total"][fold] += rows.mu_total
        sums["extra"][fold] += rows.extra_scores.sum(axis=1)
        sums["score"][fold] += (
            matrix.transpose_matvec(block, rows.scores) if score is None else score
        )
