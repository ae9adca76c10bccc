"""Iteratively reweighted least squares, from R's start to the optimum itself."""

from dataclasses import dataclass

import numpy as np

from relfit import progress
from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.regression.matrix import InverseRoot, inverse_root
from relfit.regression.problem import Problem
from relfit.regression.solvers.basis import Basis, find_basis
from relfit.regression.solvers.expansion import Expansion, expand
from relfit.regression.solvers.solution import Solution

MAX_ITERATIONS = 100
_MAX_HALVINGS = 40
_DEVIANCE_TOLERANCE = 1e-8  # R's default
_STEP_TOLERANCE = 1e-8
_STEP_TOLERANCE_WHEN_SEPARATED = 1e-6
_LOST = 1e-14
_LONG_TABLE = 250_000
_LAST_STEP = 5e-7


@dataclass(frozen=True)
class _Newton:
    """A Newton step, and what is needed to judge the next one."""

    step: Floats
    gain: float
    """The fall in deviance that it predicts."""
    variances: Floats


def irls(basis: Basis, start: Floats | None = None) -> Solution:
    """Iterate from `start`, or else from the basis's first iterate."""
    problem, aliased = basis.problem, basis.aliased
    beta = basis.beta if start is None else start
    point = expand(problem, beta, gram=basis.root is None)
    if basis.root is not None:
        # Least squares is solved already. One step of refinement removes the rounding error.
        beta = beta + basis.root.solve(point.score)
        return Solution(problem, beta, aliased, 2, True, _covariance_root(basis.root, aliased))

    met_boundary = not np.isfinite(point.deviance)
    if met_boundary:
        beta, point = _retreat_to_mean(problem, beta)
    previous = None
    with progress.task("Fitting") as advance:
        for iteration in range(2, MAX_ITERATIONS + 1):
            root = _factor(problem, point, aliased)
            step = root.solve(point.score)
            newton = _Newton(step, float(step @ point.score), root.variances())
            settled = newton.gain <= _negligible_gain(problem, point)
            diverging = ~root.kept & ~aliased
            if settled and previous and problem.family.separable:
                # Near a finite optimum the variances stand still. Under separation they grow
                # by a factor of e or so in each iteration.
                diverging |= newton.variances > 1.5 * previous.variances
            if settled and _has_arrived(problem, beta, point, newton, previous, diverging):
                beta = beta if met_boundary else beta + step
                covariance = _covariance_root(root, aliased)
                return Solution(problem, beta, aliased, iteration, True, covariance, diverging)
            del root
            before, previous = point.deviance, newton if settled else None
            beta, point, blocked = _descend(problem, beta, point, step)
            met_boundary |= blocked
            advance(1)
            if blocked and before - point.deviance <= 1e-12 * before:
                break
    covariance = covariance_root(problem, point, aliased)
    converged = bool(settled or iteration < MAX_ITERATIONS)
    return Solution(problem, beta, aliased, iteration, converged, covariance, diverging, blocked)


def null_intercept(problem: Problem) -> float:
    """The intercept of the model that has no other column; 0 if the formula has none."""
    if not problem.design.intercept:
        return 0.0
    if problem.design.has_offset:
        return float(irls(find_basis(problem.intercept_only())).beta[0])
    with np.errstate(all="ignore"):
        mean = np.clip(problem.survey.mean, *problem.family.mean_range)
        return float(problem.family.link.link(mean))


def covariance_root(problem: Problem, point: Expansion, aliased: Mask) -> Floats:
    """F, such that F F' is the inverse of X'WX at this point."""
    return _covariance_root(_factor(problem, point, aliased), aliased)


def _factor(problem: Problem, point: Expansion, aliased: Mask) -> InverseRoot:
    gram = problem.products.unpack_gram(point.gram)
    return inverse_root(gram, np.where(aliased, np.inf, _LOST * gram.diagonal()))


def _covariance_root(root: InverseRoot, aliased: Mask) -> Floats:
    matrix = root.matrix
    # A column whose information has vanished into rounding gets a huge variance, not none.
    lost = ~root.kept & ~aliased
    matrix[:, lost] /= np.sqrt(np.maximum(np.abs(root.pivots[lost]), 1e-30))
    matrix[:, aliased] = 0
    return matrix


def _negligible_gain(problem: Problem, point: Expansion) -> float:
    gain = _DEVIANCE_TOLERANCE * point.deviance
    if problem.family.separable:
        # The floor ends complete separation, where the deviance itself goes to zero. The cap
        # keeps a rare level of a long table from being taken for a separated one.
        unit = problem.survey.weight / problem.survey.nobs
        gain = min(max(gain, 1e-9 * unit), max(1e-3 * unit, 1e-4 * gain))
    return max(gain, 0) + 1e-24 * point.size


def _has_arrived(
    problem: Problem,
    beta: Floats,
    point: Expansion,
    newton: _Newton,
    previous: _Newton | None,
    diverging: Mask,
) -> bool:
    if previous and newton.gain >= previous.gain:
        return True  # Only rounding noise is left.
    if problem.frame.rows >= _LONG_TABLE and _needs_no_check(problem, point, newton):
        return True
    errors = np.sqrt(newton.variances * max(point.deviance, 0) / problem.survey.nobs)
    tolerance = _STEP_TOLERANCE_WHEN_SEPARATED if diverging.any() else _STEP_TOLERANCE
    still = np.abs(newton.step) <= tolerance * (np.abs(beta) + errors)
    return bool((still | diverging).all())


def _needs_no_check(problem: Problem, point: Expansion, newton: _Newton) -> bool:
    """Whether to take this step on trust, where a pass to confirm it would be dear.

    With a canonical link the method is Newton's own, so the error left is the step's square. The
    weights change as eta does, so the standard errors are good to less than the step.
    """
    small = max(np.abs(newton.step).max(initial=0), np.sqrt(abs(newton.gain) / point.total_weight))
    return problem.family.link.name == problem.family.canonical and small <= _LAST_STEP


def _descend(
    problem: Problem, beta: Floats, point: Expansion, step: Floats
) -> tuple[Floats, Expansion, bool]:
    """Halve the step until the deviance does not rise. Also tell if it left the valid range."""
    noise = 1e-11 * abs(point.deviance) + 1e-15 * (point.size + problem.survey.weight)
    blocked = False
    for _ in range(_MAX_HALVINGS):
        trial = expand(problem, beta + step)
        if trial.deviance <= point.deviance + noise:
            return beta + step, trial, blocked
        blocked |= not np.isfinite(trial.deviance)
        step = step / 2
    return beta, point, True


def _retreat_to_mean(problem: Problem, beta: Floats) -> tuple[Floats, Expansion]:
    """From a first iterate with impossible means, go back towards the intercept-only model."""
    if problem.design.intercept and problem.width > 1:
        safe = np.zeros(problem.width)
        safe[0] = null_intercept(problem)
        if np.isfinite((point := expand(problem, safe)).deviance):
            return _descend(problem, safe, point, beta - safe)[:2]
    family = problem.family
    raise FitError(
        f"no coefficients were found that give valid {family.name} means under the "
        f"{family.link.name} link. Add an intercept, or choose a link such as 'log' or 'logit'."
    )
