"""Fit one model with the solver asked for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.regression.estimability import Estimability
from relfit.regression.families import NegativeBinomial
from relfit.regression.problem import Problem
from relfit.regression.solvers import null_space
from relfit.regression.solvers.basis import Basis, find_basis
from relfit.regression.solvers.expansion import expand
from relfit.regression.solvers.irls import covariance_root, irls
from relfit.regression.solvers.lbfgs import lbfgs
from relfit.regression.solvers.negative_binomial import estimate_theta
from relfit.regression.solvers.objective import Curvature, Point, Search, run_together
from relfit.regression.solvers.penalty import Net, Penalty
from relfit.regression.solvers.separation import pure_levels
from relfit.regression.solvers.sgd import Schedule, sgd
from relfit.regression.solvers.solution import Solution
from relfit.regression.solvers.training import Training, require_varying_response, training_sets

SOLVERS = ("auto", "irls", "lbfgs", "sgd")
_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Method:
    """A solver, once "auto" has been settled."""

    name: str
    has_gram: bool
    schedule: Schedule | None = None

    @classmethod
    def chosen(cls, solver: str, has_gram: bool, schedule: Schedule | None = None) -> Self:
        automatic = "irls" if has_gram else "lbfgs"
        return cls(automatic if solver == "auto" else solver, has_gram, schedule)

    @property
    def curvature(self) -> Curvature:
        return "full" if self.name == "irls" else "diagonal"

    def minimise(
        self, problem: Problem, point: Point, penalty: Penalty, tolerance: float
    ) -> Search[Point]:
        if self.name == "lbfgs":
            return lbfgs(point, penalty, tolerance=tolerance / 10)
        if self.name == "sgd" and self.schedule:
            return sgd(point, penalty, self.schedule, problem.frame.rows)
        # Imported here because it loads Numba, which unpenalised small fits do without.
        from relfit.regression.solvers.proximal_newton import proximal_newton

        quadratic = problem.family.least_squares
        return proximal_newton(point, penalty, tolerance=tolerance, quadratic=quadratic)


def solve(problem: Problem, method: Method) -> Solution:
    """The maximum-likelihood fit."""
    if method.name == "irls" and not problem.family.least_squares:
        problem.count_repeats()
    if method.name != "irls":
        require_given_theta(problem)
    if not method.has_gram:
        return _solve_without_gram(problem, method)
    basis = find_basis(problem)
    estimability = null_space.from_basis(basis)
    if method.name != "irls":
        basis = replace(basis, root=None)
        solution = _solve_by_gradients(basis, method)
    else:
        solution = estimate_theta(basis) if _estimates_theta(problem) else irls(basis)
    return replace(solution, estimability=estimability, signature=basis.signature)


def _solve_by_gradients(basis: Basis, method: Method) -> Solution:
    problem, (training,) = training_sets(basis.problem, method.curvature)
    solution, _ = _run(problem, method, training, _held(basis.aliased), basis.aliased)
    diverging = None
    if problem.family.separable:
        # These solvers stop before estimates have gone far. Newton's method follows them on.
        basis = replace(basis, problem=problem)
        if np.any(diverging := irls(basis, solution.beta).diverging):
            # Only from the start does it see all that move.
            diverging = irls(basis, training.objective.beta(training.start.theta)).diverging
    root = covariance_root(problem, expand(problem, solution.beta), basis.aliased)
    return replace(solution, root=root, diverging=diverging)


def _solve_without_gram(problem: Problem, method: Method) -> Solution:
    problem, (training,) = training_sets(problem, method.curvature)
    aliased = training.constant if problem.design.intercept else training.empty
    solution, point = _run(problem, method, training, _held(aliased), aliased)
    diverging = np.zeros(problem.width, bool)
    if problem.family.separable:
        diverging = pure_levels(problem)
        if method.name == "lbfgs":
            diverging |= point.curvature < 1e-7 * training.start.curvature
    estimability, collinear = null_space.by_iteration(problem, training, np.ones_like(aliased))
    return replace(
        solution, diverging=diverging & ~aliased, estimability=estimability, unknown_rank=collinear
    )


def _held(columns: Mask) -> Penalty:
    """No penalty, but these coefficients stay at zero."""
    return Penalty(np.where(columns, np.inf, 0), np.zeros(len(columns)))


def solve_penalised(problem: Problem, method: Method, net: Net, lambda_: float) -> Solution:
    """The elastic-net fit at one lambda."""
    require_given_theta(problem)
    factors = net.factors(problem.design)
    problem, sets = training_sets(problem, method.curvature)
    require_varying_response(problem, sets, [])
    penalty = sets[0].penalty(net, factors, lambda_)
    solution, _ = _run(problem, method, sets[0], penalty, np.zeros(problem.width, bool))
    return replace(solution, estimability=penalised_estimability(problem, sets[0], net))


def penalised_estimability(problem: Problem, training: Training, net: Net) -> Estimability | None:
    """A penalty settles the columns that it bears on, so only the others can leave a value open."""
    free = net.factors(problem.design) == 0
    if not free[int(problem.design.intercept) :].any():
        return None
    return null_space.by_iteration(problem, training, free)[0]


def require_given_theta(problem: Problem) -> None:
    if _estimates_theta(problem):
        raise FitError("theta is estimated only by unpenalised IRLS. Give it with theta=.")


def _estimates_theta(problem: Problem) -> bool:
    return isinstance(problem.family, NegativeBinomial) and problem.family.estimated


def _run(
    problem: Problem, method: Method, training: Training, penalty: Penalty, aliased: Mask
) -> tuple[Solution, Point]:
    start = training.start
    if method.name == "sgd" and method.schedule:
        start = replace(start, curvature=_felt_curvature(problem, training, method.schedule))
    search = method.minimise(problem, start, penalty, _TOLERANCE)
    (point,) = run_together(problem, [training.objective], [search])
    beta = training.objective.beta(point.theta)
    return Solution(problem, beta, aliased, point.iterations, point.converged), point


def _felt_curvature(problem: Problem, training: Training, schedule: Schedule) -> Floats:
    """A level rarer than one row a batch is met seldom, but then with all its weight at once."""
    rows_a_batch = schedule.batch_size * training.objective.scales**2
    rare = problem.indicators() & (rows_a_batch < 1) & (schedule.batch_size < problem.frame.rows)
    return training.start.curvature / np.where(rare, rows_a_batch, 1)
