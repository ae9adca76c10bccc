"""Profile-likelihood intervals.

An end is the value of a coefficient at which the deviance, minimised over all the others, has risen
by z² × dispersion. One pass gives a quadratic model of the deviance, and from it both the Newton
step of the others and the next value to try. Most ends take four or five passes.
"""

import math
from typing import NamedTuple

import numpy as np

from relfit import progress
from relfit.arrays import Floats, Indices, Mask
from relfit.errors import FitError, some_of, warn
from relfit.regression.inference.wald import confidence_intervals, quantile
from relfit.regression.matrix.cholesky import InverseCholesky
from relfit.regression.result import FitResult, RegressionResult
from relfit.regression.solvers.basis import find_basis
from relfit.regression.solvers.elimination import Elimination, eliminate
from relfit.regression.solvers.irls import vcov_root_at
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.training_data import TrainingData, require_training

_MAX_PASSES = 300
_TOLERANCE = 1e-9
_MAX_GROWTH = 4
_MAX_SHORTFALL = 1e-3
# An end that lies further out than this many of Wald's half-widths is taken to be infinite.
_MAX_REACH = 1e3


class _Quadratic(NamedTuple):
    """The deviance near `parameters`, which are stacked."""

    parameters: Floats
    deviance: float
    step: Floats
    """Newton's."""
    decrease: float
    root: Floats
    elimination: Elimination

    def along(self, row: Floats) -> tuple[Floats, float]:
        """The cheapest move that adds 1 to row'parameters, and the variance of that."""
        spread = row @ self.root
        variance = float(spread @ spread)
        return self.elimination.residual_of(self.root @ spread[:, None])[:, 0] / variance, variance


def profile_intervals(
    fit: RegressionResult, training: TrainingData | None, level: float, wanted: Indices
) -> tuple[Floats, Floats]:
    """The lower and the upper end of each coefficient: NaN unless it is `wanted`."""
    if fit.info.robust:
        raise FitError("profile intervals ignore robust errors. Use method='wald' after robust().")
    if fit.likelihood.least_squares:
        return confidence_intervals(fit, level)  # The deviance is exactly quadratic.
    z, ends = quantile(level, math.inf), np.full((2, len(fit.beta)), np.nan)
    fit.require_vcov_root()
    rise = z * z * (fit.dispersion if isinstance(fit, FitResult) else 1)
    if not rise > 0:
        raise FitError("an exact fit has no dispersion, and so no profile intervals")
    training, wanted = require_training(training), wanted[~fit.aliased[wanted]]
    with training.reload(fit) as problem, progress.task("Profiling", len(wanted)) as advance:
        training.budget.reserve(problem, "irls", penalised=False)
        problem.count_duplicates()
        basis = find_basis(problem)
        problem, likelihood = basis.problem, problem.likelihood
        aliased = likelihood.aliased_parameters(problem, basis.aliased)
        aliased |= np.isnan(likelihood.to_parameters(fit.beta))
        best = _quadratic(problem, aliased, problem.from_design_basis(fit.stacked), math.inf)
        if best is None or best.decrease > _MAX_SHORTFALL * rise:
            raise FitError(
                "a profile starts from the maximum of the likelihood, and this fit stopped short "
                "of one, or at a boundary"
            )
        rows = likelihood.to_coefficients(problem.to_design_basis(np.eye(problem.size)))
        for j in wanted:
            size = np.abs(rows[j]).max()
            for side, sign in enumerate((-1, 1)):
                distance = _distance(problem, aliased, best, sign * rows[j] / size, rise)
                ends[side, j] = fit.beta[j] + sign * size * distance
            advance(1)
    if lost := [fit.names[j] for j in wanted if np.isnan(ends[:, j]).any()]:
        warn(
            f"an end of the interval of {some_of(lost)} is NaN: the profile meets the boundary of "
            "valid means first, or cannot be followed so far"
        )
    return ends[0], ends[1]


def _quadratic(
    problem: FitProblem, aliased: Mask, parameters: Floats, ceiling: float
) -> _Quadratic | None:
    """None where the deviance is invalid, or above `ceiling`."""
    system = problem.evaluate(parameters)
    if not system.deviance < ceiling:
        return None
    elimination = eliminate(problem, parameters)
    root = vcov_root_at(problem, system, aliased, elimination)
    cholesky = InverseCholesky(root, ~aliased, pivots=np.empty(0))
    step, decrease = elimination.solve(cholesky, system.score)
    return _Quadratic(parameters, system.deviance, step, decrease, root, elimination)


def _distance(
    problem: FitProblem, aliased: Mask, best: _Quadratic, row: Floats, rise: float
) -> float:
    """How far row'parameters can grow before the profile has risen by `rise`."""
    least, size = best.deviance - best.decrease, len(row)
    direction, variance = best.along(row)
    wald, noise = math.sqrt(rise * variance), 1e-13 * (abs(least) + problem.response.weight)
    point, move, ceiling = best, wald * direction, least + 9 * rise
    low, high = 0.0, math.inf
    with np.errstate(all="ignore"):
        for _ in range(_MAX_PASSES):
            if not (trial := _quadratic(problem, aliased, point.parameters + move, ceiling)):
                move = move / 2
                continue
            point, (direction, variance) = trial, trial.along(row)
            at = float(row @ (point.parameters - best.parameters)[:size])
            back = float(row @ point.step[:size])
            move, gain = point.step - back * direction, point.decrease - back * back / variance
            height = point.deviance - gain - least
            if gain > 0.05 * abs(height - rise) + _TOLERANCE * rise + noise:
                ceiling = point.deviance + noise  # First let the other parameters settle.
                continue
            if height < rise and at > _MAX_REACH * wald:
                return math.inf
            if abs(height - rise) > 1e-3 * rise:  # Nearer than this, the side is not certain.
                low, high = (at, high) if height < rise else (low, at)
            # Newton's method on the root of the height, which is nearly linear.
            root = math.sqrt(max(height, 0))
            target = (
                at - (math.sqrt(rise) - root) * root * variance / back if back < 0 else math.nan
            )
            if not low < target < min(high, _MAX_GROWTH * at):
                target = min((low + high) / 2, _MAX_GROWTH * at)
            elif abs(height - rise) + gain <= _TOLERANCE * rise + 2 * noise:
                return float(target)
            move, ceiling = move + (target - at) * direction, least + 9 * rise
    return math.nan
