"""Fit glmnet's decreasing sequence of lambdas, each fit warm-started from the one before."""

from dataclasses import dataclass, replace

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.progress import Advance
from relfit.regression.likelihoods.base import Family
from relfit.regression.solvers.dispatch import Solver
from relfit.regression.solvers.objective import Iterate, SolverRun
from relfit.regression.solvers.penalty import Penalty
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.solvers.training_sets import TrainingSet

_TOLERANCE = 1e-7
_FOLD_TOLERANCE = 1e-5
_MIN_LAMBDAS = 5
_MIN_ALPHA = 1e-3
_GLMNET_SCREENING_MIN_COLUMNS = 500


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
    """(lambdas, columns), in the problem's basis."""
    deviances: Floats
    null_deviance: float
    converged: bool


def solve_path(
    problem: FitProblem, train: TrainingSet, solver: Solver, grid: LambdaGrid, advance: Advance
) -> SolverRun[PathSolution]:
    """The path on one training set."""
    tolerance = _TOLERANCE if train.objective.held_out is None else _FOLD_TOLERANCE
    elastic_net, factors = solver.elastic_net, solver.elastic_net.factors(problem.design)
    unit_lasso = train.penalty(replace(elastic_net, alpha=1.0), factors, 1.0)

    def fit_only(point: Iterate, free: Mask) -> SolverRun[Iterate]:
        return solver.minimise(problem, point, Penalty.fixing(~free), _TOLERANCE / 1000)

    is_intercept = (np.arange(problem.width) == 0) & problem.design.intercept
    null = yield from fit_only(train.start, is_intercept)
    point = yield from fit_only(null, unit_lasso.l1 == 0)
    lambdas = grid.given
    if lambdas is None:
        columns = problem.width - problem.design.intercept
        at_null = elastic_net.alpha == 0 and _starts_from_null_gradient(problem.family, columns)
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
        if grid.given is None and _should_stop(problem.family, 1 - np.array(losses) / null_loss):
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


def _starts_from_null_gradient(family: Family, columns: int) -> bool:
    """Whether glmnet starts a ridge path from the gradient before unpenalised columns are fitted.

    Its solvers that screen columns renew only the gradients of those left out, and ridge leaves
    none out. They serve its three named families, but least squares only when it is wide.
    """
    if family.least_squares:
        return columns >= _GLMNET_SCREENING_MIN_COLUMNS
    return (family.name, family.link.name) in (("binomial", "logit"), ("poisson", "log"))


def _should_stop(family: Family, explained: Floats) -> bool:
    """glmnet's rules for ending a default path early."""
    if len(explained) < _MIN_LAMBDAS:
        return False
    last = explained[-1]
    if family.name == "gaussian":
        flat = last - explained[-2] < 1e-5 * last
    elif family.name == "poisson":
        flat = last - explained[-_MIN_LAMBDAS] < 1e-4 * last
    else:
        flat = last - explained[-2] < 1e-5
    return bool(flat or last > 0.999)
