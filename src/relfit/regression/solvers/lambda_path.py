"""Walk down glmnet's sequence of lambdas, each fit starting from the one before."""

from dataclasses import dataclass, replace

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.progress import Advance
from relfit.regression.families import Family
from relfit.regression.problem import Problem
from relfit.regression.solvers.choice import Method
from relfit.regression.solvers.objective import Point, Search
from relfit.regression.solvers.penalty import Net, Penalty
from relfit.regression.solvers.training import Training

_TOLERANCE = 1e-7
_FOLD_TOLERANCE = 1e-5
_MIN_LAMBDAS = 5
_MIN_ALPHA = 1e-3
_SCREENED_FROM_COLUMNS = 500


@dataclass(frozen=True)
class Grid:
    """The lambdas given, or else `count` log steps from the largest useful one."""

    given: Floats | None
    count: int
    min_ratio: float | None


@dataclass(frozen=True)
class Walk:
    lambdas: Floats
    betas: Floats
    """(lambdas, columns), in the problem's basis."""
    deviances: Floats
    null_deviance: float
    converged: bool


def walk(
    problem: Problem,
    training: Training,
    method: Method,
    net: Net,
    grid: Grid,
    advance: Advance,
) -> Search[Walk]:
    """The path on one training set."""
    tolerance = _TOLERANCE if training.objective.held_out is None else _FOLD_TOLERANCE
    factors = net.factors(problem.design)
    unit = training.penalty(replace(net, alpha=1.0), factors, 1.0)

    def fit_only(point: Point, free: Mask) -> Search[Point]:
        penalty = Penalty(np.where(free, 0, np.inf), np.zeros(problem.width))
        return method.minimise(problem, point, penalty, _TOLERANCE / 1000)

    is_intercept = (np.arange(problem.width) == 0) & problem.design.intercept
    null = yield from fit_only(training.start, is_intercept)
    point = yield from fit_only(null, unit.l1 == 0)
    lambdas = grid.given
    if lambdas is None:
        columns = problem.width - problem.design.intercept
        early = net.alpha == 0 and _keeps_first_gradient(problem.family, columns)
        ratio = grid.min_ratio or (0.01 if training.rows < columns else 1e-4)
        largest = _largest_lambda(null if early else point, unit, net.alpha)
        lambdas = largest * np.geomspace(1, ratio, grid.count)
    null_loss = null.loss
    del null

    losses: list[float] = []
    betas, converged = [], True
    for lambda_ in lambdas:
        if losses or grid.given is not None:
            penalty = training.penalty(net, factors, lambda_)
            point = yield from method.minimise(problem, point, penalty, tolerance)
        betas.append(training.objective.beta(point.theta))
        losses.append(max(point.loss, 0.0))
        converged &= point.converged
        advance(1)
        if grid.given is None and _has_levelled(problem.family, 1 - np.array(losses) / null_loss):
            break
    total = 2 * training.objective.weight
    deviances = problem.units.deviance(total * np.array([null_loss, *losses]))
    return Walk(lambdas[: len(betas)], np.array(betas), deviances[1:], deviances[0], converged)


def _largest_lambda(point: Point, unit: Penalty, alpha: float) -> float:
    """The smallest lambda at which the lasso holds every penalised column at zero."""
    penalised = unit.l1 > 0
    largest = (np.abs(point.gradient[penalised]) / unit.l1[penalised]).max(initial=0)
    if not largest > 0:
        raise FitError("a path needs a penalised column that varies, and bears on the response")
    return float(largest / max(alpha, _MIN_ALPHA))


def _keeps_first_gradient(family: Family, columns: int) -> bool:
    """Whether glmnet starts a ridge path from the gradient before unpenalised columns are fitted.

    Its solvers that screen columns renew only the gradients of those left out, and ridge leaves
    none out. They serve its three named families, but least squares only when it is wide.
    """
    if family.least_squares:
        return columns >= _SCREENED_FROM_COLUMNS
    return (family.name, family.link.name) in (("binomial", "logit"), ("poisson", "log"))


def _has_levelled(family: Family, explained: Floats) -> bool:
    """glmnet's rules for ending a default path early."""
    if len(explained) < _MIN_LAMBDAS:
        return False
    now = explained[-1]
    if family.name == "gaussian":
        flat = now - explained[-2] < 1e-5 * now
    elif family.name == "poisson":
        flat = now - explained[-_MIN_LAMBDAS] < 1e-4 * now
    else:
        flat = now - explained[-2] < 1e-5
    return bool(flat or now > 0.999)
