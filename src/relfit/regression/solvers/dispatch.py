"""Choose a solver, and run it for one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from relfit.arguments import number
from relfit.arrays import Floats, Mask
from relfit.errors import FitError, some_of
from relfit.formula.columns import Column
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.matrix.estimability import Estimability
from relfit.regression.matrix.operator import Curvature
from relfit.regression.solvers import null_space
from relfit.regression.solvers.basis import Basis, find_basis
from relfit.regression.solvers.irls import irls, vcov_root_at
from relfit.regression.solvers.lbfgs import lbfgs
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.negative_binomial import estimate_theta
from relfit.regression.solvers.objective import Iterate, SolverRun, run_solvers
from relfit.regression.solvers.penalty import ElasticNet, Penalty
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.solvers.separation import separated_levels
from relfit.regression.solvers.sgd import SgdOptions, sgd
from relfit.regression.solvers.training_sets import (
    TrainingSet,
    penalised_training_sets,
    training_sets,
)
from relfit.regression.solvers.wide_factor import WideFactor

SOLVERS = ("auto", "irls", "lbfgs", "sgd")
_TOLERANCE = 1e-10

Start = Sequence[float] | Floats | Mapping[str, float] | None

# A factor is an id if it has this many levels for each row, and more levels than one of these.
_ID_LEVELS_PER_ROW = 0.9
_ID_LEVELS_IN_DOT = 100
_ID_LEVELS_NAMED = 2_000


@dataclass(frozen=True)
class Solver:
    """One of `SOLVERS`, with its options."""

    name: str
    elastic_net: ElasticNet
    sgd_options: SgdOptions | None = None
    has_gram: bool = True
    """Whether X'WX fits in memory."""
    start: Start = None
    wide_factor: WideFactor | None = None

    def prepare(
        self, problem: FitProblem, budget: MemoryBudget, penalised: bool, **sizes: int
    ) -> Self:
        """Resolve "auto", and `reserve` memory. Refuses a problem that this solver cannot fit."""
        _refuse_ids(problem, penalised)
        is_newton = self.name in ("auto", "irls") and not penalised and self.start is None
        if problem.effects and not is_newton:
            raise FitError(
                "absorbed effects are fitted by IRLS, with no lambda_, other solver or start. "
                "For those, enter the effects as factors."
            )
        if is_newton and (wide_factor := WideFactor.find(problem, budget)):
            return replace(self, name="irls", wide_factor=wide_factor)
        has_gram = budget.reserve(
            problem, "irls" if problem.effects else self.name, penalised, **sizes
        )
        name = ("irls" if has_gram else "lbfgs") if self.name == "auto" else self.name
        if _estimates_theta(problem) and (penalised or name != "irls"):
            raise FitError("theta is estimated only by unpenalised IRLS. Give it with theta=.")
        if self.start is not None and (penalised or name != "irls"):
            raise FitError(
                "start is for unpenalised IRLS. Other solvers start from the null model."
            )
        return replace(self, name=name, has_gram=has_gram)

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

        quadratic, exact = problem.likelihood.least_squares, problem.likelihood.has_exact_hessian
        return proximal_newton(
            point, penalty, tolerance=tolerance, quadratic=quadratic, exact=exact
        )


def _estimates_theta(problem: FitProblem) -> bool:
    return isinstance(problem.likelihood, GlmLikelihood) and problem.family.estimates_theta


def _refuse_ids(problem: FitProblem, penalised: bool) -> None:
    """Refuse a factor that gives nearly every row a coefficient of its own.

    A small one is a saturated model, as in R. Under a penalty, one that is named may be meant.
    """
    variables, rows = problem.design.variables, problem.frame.rows
    for label in filter(variables.is_factor, variables.predictors):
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
    if wide := solver.wide_factor:
        return wide.widened(solve(wide.narrow, replace(solver, wide_factor=None)))
    if solver.name == "irls" and not problem.likelihood.least_squares:
        problem.count_duplicates()
    if not solver.has_gram:
        return _solve_without_gram(problem, solver)
    basis = find_basis(problem)
    estimability = null_space.from_basis(basis)
    if solver.start is not None:
        likelihood = problem.likelihood
        start = _start_vector(solver.start, likelihood.names(problem.design))
        if not problem.likelihood.least_squares:  # That is solved already.
            held = likelihood.aliased_parameters(basis.problem, basis.aliased)
            start = np.where(held, 0, likelihood.to_parameters(start))
            basis = replace(basis, beta=basis.problem.from_design_basis(start))
    if solver.name != "irls":
        basis = replace(basis, cholesky=None)
        solution = _solve_first_order(basis, solver)
    else:
        solution = estimate_theta(basis) if _estimates_theta(problem) else irls(basis)
    return replace(solution, estimability=estimability, fingerprint=basis.fingerprint)


def _start_vector(start: Any, names: list[str]) -> Floats:
    is_named = isinstance(start, Mapping)
    values = [start.get(name) for name in names] if is_named else np.ravel(start).tolist()
    if len(values) != len(names) or (is_named and set(start) != set(names)):
        raise FitError(f"start needs a value for each of the {len(names)} columns {some_of(names)}")
    vector: Floats = np.array([number("start", value) for value in values])
    if np.isinf(vector).any():
        raise FitError("start must be finite")
    vector[np.isnan(vector)] = 0  # Another fit's `coef` has NaN for an aliased column.
    return vector


def _solve_first_order(basis: Basis, solver: Solver) -> Solution:
    problem, (train,) = training_sets(basis.problem, solver.curvature)
    aliased = problem.likelihood.aliased_parameters(problem, basis.aliased)
    solution, _ = _run(problem, solver, train, Penalty.fixing(aliased), aliased)
    diverging = solution.diverging
    if problem.likelihood.can_separate:
        # These solvers stop before estimates have diverged far, so IRLS continues from there.
        basis = replace(basis, problem=problem)
        if np.any(diverging := irls(basis, solution.beta).diverging):
            # It finds all the diverging columns only when it runs from the null model.
            diverging = irls(basis, train.objective.beta(train.start.theta)).diverging
    root = vcov_root_at(problem, problem.evaluate(solution.beta), aliased)
    return replace(solution, vcov_root=root, diverging=diverging)


def _solve_without_gram(problem: FitProblem, solver: Solver) -> Solution:
    problem, (train,) = training_sets(problem, solver.curvature)
    likelihood = problem.likelihood
    aliased = likelihood.held_at_zero(train.constant if problem.design.intercept else train.empty)
    solution, point = _run(problem, solver, train, Penalty.fixing(aliased), aliased)
    diverging = np.zeros(problem.size, bool)
    if likelihood.can_separate:
        if isinstance(likelihood, GlmLikelihood):
            diverging = separated_levels(problem)
        if solver.name == "lbfgs":
            diverging |= point.curvature < 1e-7 * train.start.curvature
    estimability, collinear = null_space.from_conjugate_gradients(problem, train)
    return replace(
        solution, diverging=diverging & ~aliased, estimability=estimability, unknown_rank=collinear
    )


def solve_penalised(problem: FitProblem, solver: Solver, lambda_: float) -> Solution:
    """The elastic-net fit at one lambda."""
    factors = solver.elastic_net.factors(problem.design)
    problem, (train,) = penalised_training_sets(problem, solver.curvature, [])
    penalty = train.penalty(solver.elastic_net, factors, lambda_)
    solution, _ = _run(problem, solver, train, penalty, np.zeros(problem.size, bool))
    return replace(solution, estimability=penalised_estimability(problem, train, factors))


def penalised_estimability(
    problem: FitProblem, train: TrainingSet, factors: Floats
) -> Estimability | None:
    """A penalty identifies the coefficients that it applies to, so only the others are checked."""
    free = factors == 0
    if not free[int(problem.design.intercept) :].any():
        return None
    return null_space.from_conjugate_gradients(problem, train, free)[0]


def _run(
    problem: FitProblem, solver: Solver, train: TrainingSet, penalty: Penalty, aliased: Mask
) -> tuple[Solution, Iterate]:
    start = train.start
    if solver.name == "sgd" and solver.sgd_options:
        # A level rarer than one row a batch exceeds its mean curvature in any batch that has it.
        batch_size = solver.sgd_options.batch_size
        per_batch = batch_size * train.objective.scales**2
        rare = problem.indicator_columns() & (per_batch < 1) & (batch_size < problem.frame.rows)
        shares = problem.likelihood.per_parameter(np.where(rare, per_batch, 1), 1)
        start = replace(start, curvature=start.curvature / shares)
    run = solver.minimise(problem, start, penalty, _TOLERANCE)
    (point,) = run_solvers(problem, [train.objective], [run])
    beta = train.objective.beta(point.theta)
    return Solution(problem, beta, aliased, point.iterations, point.converged), point
