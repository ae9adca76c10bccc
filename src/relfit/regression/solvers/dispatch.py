"""Choose a solver, and run it for one model."""

from dataclasses import dataclass, replace

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.formula.columns import Column
from relfit.regression.likelihoods.families import NegativeBinomial
from relfit.regression.matrix.estimability import Estimability
from relfit.regression.solvers import null_space
from relfit.regression.solvers.basis import Basis, find_basis
from relfit.regression.solvers.irls import irls, vcov_root_at
from relfit.regression.solvers.lbfgs import lbfgs
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.negative_binomial import estimate_theta
from relfit.regression.solvers.normal_equations import normal_equations
from relfit.regression.solvers.objective import Curvature, Iterate, SolverRun, run_solvers
from relfit.regression.solvers.penalty import ElasticNet, Penalty
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.solvers.separation import separated_levels
from relfit.regression.solvers.sgd import SgdOptions, sgd
from relfit.regression.solvers.training_sets import (
    TrainingSet,
    require_varying_response,
    training_sets,
)

SOLVERS = ("auto", "irls", "lbfgs", "sgd")
_TOLERANCE = 1e-10

# A factor is an id if it has this many levels for each row, and more levels than one of these.
_ID_LEVELS_PER_ROW = 0.9
_ID_LEVELS_IN_DOT = 100
_ID_LEVELS_NAMED = 2_000


@dataclass(frozen=True)
class Solver:
    """One of `SOLVERS` other than "auto", and whether X'WX fits in memory."""

    name: str
    has_gram: bool
    sgd_options: SgdOptions | None = None

    @property
    def curvature(self) -> Curvature:
        return "full" if self.name == "irls" else "diagonal"

    def minimise(
        self, problem: FitProblem, point: Iterate, penalty: Penalty, tolerance: float
    ) -> SolverRun[Iterate]:
        if self.name == "lbfgs":
            return lbfgs(point, penalty, tolerance=tolerance / 10)
        if self.name == "sgd" and self.sgd_options:
            return sgd(point, penalty, self.sgd_options, problem.frame.rows)
        # Imported here because it loads Numba, which unpenalised small fits do without.
        from relfit.regression.solvers.proximal_newton import proximal_newton

        quadratic = problem.family.least_squares
        return proximal_newton(point, penalty, tolerance=tolerance, quadratic=quadratic)


def choose_solver(
    problem: FitProblem,
    budget: MemoryBudget,
    name: str,
    penalised: bool,
    fits: int = 1,
    lambdas: int = 1,
) -> Solver:
    """Reserve the solver's memory, and resolve "auto". Refuses a model that cannot be fitted."""
    has_gram = budget.reserve(problem, name, penalised, fits, lambdas)
    _refuse_ids(problem, penalised)
    return Solver(("irls" if has_gram else "lbfgs") if name == "auto" else name, has_gram)


def _refuse_ids(problem: FitProblem, penalised: bool) -> None:
    """Refuse a factor that gives nearly every row a coefficient of its own.

    A small one is a saturated model, as in R. Under a penalty, one that is named may be meant.
    """
    variables, rows = problem.design.variables, problem.frame.rows
    for label in variables.factors:
        x, count = variables.expressions[label], len(problem.design.levels[label])
        in_dot = isinstance(x, Column) and x.name in variables.terms.dot
        many = count > _ID_LEVELS_IN_DOT if in_dot else count > _ID_LEVELS_NAMED and not penalised
        if many and count > _ID_LEVELS_PER_ROW * rows:
            advice = f"Leave it out with . - {label}" if in_dot else "Drop it, or set lambda_"
            raise FitError(
                f"{label} has {count:,} levels in {rows:,} rows, as an id has, so it would fit "
                f"each row by itself. {advice}. If it holds measurements, enter them as numbers."
            )


def solve(problem: FitProblem, solver: Solver) -> Solution:
    """The maximum-likelihood fit."""
    if solver.name == "irls" and not problem.family.least_squares:
        problem.count_duplicates()
    if solver.name != "irls":
        require_given_theta(problem)
    if not solver.has_gram:
        return _solve_without_gram(problem, solver)
    basis = find_basis(problem)
    estimability = null_space.from_basis(basis)
    if solver.name != "irls":
        basis = replace(basis, cholesky=None)
        solution = _solve_first_order(basis, solver)
    else:
        solution = estimate_theta(basis) if _estimates_theta(problem) else irls(basis)
    return replace(solution, estimability=estimability, fingerprint=basis.fingerprint)


def _solve_first_order(basis: Basis, solver: Solver) -> Solution:
    problem, (train,) = training_sets(basis.problem, solver.curvature)
    solution, _ = _run(problem, solver, train, _fix_at_zero(basis.aliased), basis.aliased)
    diverging = solution.diverging
    if problem.family.can_separate:
        # These solvers stop before estimates have diverged far, so IRLS continues from there.
        basis = replace(basis, problem=problem)
        if np.any(diverging := irls(basis, solution.beta).diverging):
            # It finds all the diverging columns only when it runs from the null model.
            diverging = irls(basis, train.objective.beta(train.start.theta)).diverging
    root = vcov_root_at(problem, normal_equations(problem, solution.beta), basis.aliased)
    return replace(solution, vcov_root=root, diverging=diverging)


def _solve_without_gram(problem: FitProblem, solver: Solver) -> Solution:
    problem, (train,) = training_sets(problem, solver.curvature)
    aliased = train.constant if problem.design.intercept else train.empty
    solution, point = _run(problem, solver, train, _fix_at_zero(aliased), aliased)
    diverging = np.zeros(problem.width, bool)
    if problem.family.can_separate:
        diverging = separated_levels(problem)
        if solver.name == "lbfgs":
            diverging |= point.curvature < 1e-7 * train.start.curvature
    estimability, collinear = null_space.from_conjugate_gradients(
        problem, train, np.ones_like(aliased)
    )
    return replace(
        solution, diverging=diverging & ~aliased, estimability=estimability, unknown_rank=collinear
    )


def _fix_at_zero(columns: Mask) -> Penalty:
    """No penalty, but these coefficients stay at zero."""
    return Penalty(np.where(columns, np.inf, 0), np.zeros(len(columns)))


def solve_penalised(
    problem: FitProblem, solver: Solver, elastic_net: ElasticNet, lambda_: float
) -> Solution:
    """The elastic-net fit at one lambda."""
    require_given_theta(problem)
    factors = elastic_net.factors(problem.design)
    problem, sets = training_sets(problem, solver.curvature)
    require_varying_response(problem, sets, [])
    penalty = sets[0].penalty(elastic_net, factors, lambda_)
    solution, _ = _run(problem, solver, sets[0], penalty, np.zeros(problem.width, bool))
    return replace(solution, estimability=penalised_estimability(problem, sets[0], elastic_net))


def penalised_estimability(
    problem: FitProblem, train: TrainingSet, elastic_net: ElasticNet
) -> Estimability | None:
    """A penalty identifies the coefficients that it applies to, so only the others are checked."""
    free = elastic_net.factors(problem.design) == 0
    if not free[int(problem.design.intercept) :].any():
        return None
    return null_space.from_conjugate_gradients(problem, train, free)[0]


def require_given_theta(problem: FitProblem) -> None:
    if _estimates_theta(problem):
        raise FitError("theta is estimated only by unpenalised IRLS. Give it with theta=.")


def _estimates_theta(problem: FitProblem) -> bool:
    return isinstance(problem.family, NegativeBinomial) and problem.family.estimated


def _run(
    problem: FitProblem, solver: Solver, train: TrainingSet, penalty: Penalty, aliased: Mask
) -> tuple[Solution, Iterate]:
    start = train.start
    if solver.name == "sgd" and solver.sgd_options:
        start = replace(start, curvature=_minibatch_curvature(problem, train, solver.sgd_options))
    run = solver.minimise(problem, start, penalty, _TOLERANCE)
    (point,) = run_solvers(problem, [train.objective], [run])
    beta = train.objective.beta(point.theta)
    return Solution(problem, beta, aliased, point.iterations, point.converged), point


def _minibatch_curvature(
    problem: FitProblem, train: TrainingSet, sgd_options: SgdOptions
) -> Floats:
    """The curvature, raised for rare levels: a batch that has one sees far more than its mean."""
    rows_per_batch = sgd_options.batch_size * train.objective.scales**2
    rare = (
        problem.indicator_columns()
        & (rows_per_batch < 1)
        & (sgd_options.batch_size < problem.frame.rows)
    )
    return train.start.curvature / np.where(rare, rows_per_batch, 1)
