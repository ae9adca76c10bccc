"""Fit glmnet's decreasing sequence of lambdas, each fit warm-started from the one before."""

from dataclasses import dataclass, replace

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.progress import Advance
from relfit.regression.likelihoods.interface import MIN_PATH_LAMBDAS
from relfit.regression.solvers.dispatch import Solver
from relfit.regression.solvers.objective import Iterate, SolverRun
from relfit.regression.solvers.penalty import Penalty
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.solvers.training_sets import TrainingSet

_TOLERANCE = 1e-7
_FOLD_TOLERANCE = 1e-5
_MIN_ALPHA = 1e-3


@dataclass(frozen=True)
class LambdaGrid:
    """The lambdas given, or else `count` log steps from the largest useful one."""

    given: Floats | None
    count: int
    min_ratio: float | None


@dataclass(frozen=True)
class PathSolution:
    lambdas: Floats
    betas: Floats
    """(lambdas, parameters), in the problem's basis."""
    deviances: Floats
    null_deviance: float
    converged: bool


def solve_path(
    problem: FitProblem, train: TrainingSet, solver: Solver, grid: LambdaGrid, advance: Advance
) -> SolverRun[PathSolution]:
    """The path on one training set."""
    tolerance = _TOLERANCE if train.objective.held_out is None else _FOLD_TOLERANCE
    elastic_net, factors = solver.elastic_net, solver.elastic_net.factors(problem.design)
    likelihood = problem.likelihood
    unit_lasso = train.penalty(replace(elastic_net, alpha=1.0), factors, 1.0)

    def fit_without(point: Iterate, fixed: Mask) -> SolverRun[Iterate]:
        return solver.minimise(problem, point, Penalty.fixing(fixed), _TOLERANCE / 1000)

    is_intercept = (np.arange(problem.width) == 0) & problem.design.intercept
    null = yield from fit_without(train.start, likelihood.held_at_zero(~is_intercept))
    point = yield from fit_without(null, unit_lasso.l1 > 0)
    lambdas = grid.given
    if lambdas is None:
        columns = problem.width - problem.design.intercept
        at_null = elastic_net.alpha == 0 and likelihood.ridge_starts_at_null(columns)
        ratio = grid.min_ratio or (0.01 if train.rows < columns else 1e-4)
        largest = _largest_lambda(null if at_null else point, unit_lasso, elastic_net.alpha)
        lambdas = largest * np.geomspace(1, ratio, grid.count)
    null_loss = null.loss
    del null

    losses: list[float] = []
    betas, converged = [], True
    for lambda_ in lambdas:
        if losses or grid.given is not None:
            penalty = train.penalty(elastic_net, factors, lambda_)
            point = yield from solver.minimise(problem, point, penalty, tolerance)
        betas.append(train.objective.beta(point.theta))
        losses.append(max(point.loss, 0.0))
        converged &= point.converged
        advance(1)
        may_end = grid.given is None and len(losses) >= MIN_PATH_LAMBDAS
        if may_end and likelihood.ends_path(1 - np.array(losses) / null_loss):
            break
    total = 2 * train.objective.weight
    deviances = problem.scaling.deviance(total * np.array([null_loss, *losses]))
    lambdas = lambdas[: len(betas)]
    return PathSolution(lambdas, np.array(betas), deviances[1:], deviances[0], converged)


def _largest_lambda(point: Iterate, unit_lasso: Penalty, alpha: float) -> float:
    """The smallest lambda at which the lasso holds every penalised column at zero."""
    penalised = unit_lasso.l1 > 0
    largest = (np.abs(point.gradient[penalised]) / unit_lasso.l1[penalised]).max(initial=0)
    if not largest > 0:
        raise FitError("a path needs a penalised column that varies, and bears on the response")
    return float(largest / max(alpha, _MIN_ALPHA))
