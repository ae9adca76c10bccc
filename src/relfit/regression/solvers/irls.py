"""Newton's method with step halving: beta += curvature⁻¹ score.

In a GLM that is iteratively reweighted least squares: beta += (X'WX)⁻¹ X'W(z - X beta).
Within the iteration, beta is stacked: absorbed effects follow the slopes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relfit import progress
from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.interface import LossAtPoint
from relfit.regression.matrix.cholesky import InverseCholesky, inverse_cholesky
from relfit.regression.matrix.effects import Effects
from relfit.regression.solvers.basis import Basis, find_basis
from relfit.regression.solvers.elimination import Elimination, eliminate
from relfit.regression.solvers.overshoot import can_overshoot, safe_share
from relfit.regression.solvers.problem import FitProblem, Solution

MAX_ITERATIONS = 100
_MAX_HALVINGS = 40
_DEVIANCE_TOLERANCE = 1e-8  # R's default
_STEP_TOLERANCE = 1e-8
_STEP_TOLERANCE_WHEN_SEPARATED = 1e-6
_MIN_GAIN = 0.4  # Of the fall that a step predicts. With less, it swings across the optimum.
_MIN_DRIFT = 0.01
_MIN_PIVOT = 1e-14  # As a share of the diagonal.
_UNCHECKED_STEP_MIN_ROWS = 250_000
_MAX_UNCHECKED_STEP = 5e-7
_MAX_UNCHECKED_EFFECT_STEP = 1e-4  # Its square is the error that is left.


class _NewtonStep(NamedTuple):
    step: Floats
    decrease: float
    """The fall in deviance that it predicts."""
    variances: Floats
    overshot: bool
    """Whether the step before went far past the optimum, as Fisher scoring may do for ever."""


def irls(basis: Basis, start: Floats | None = None) -> Solution:
    """Iterate from `start`, or else from the basis's first iterate."""
    problem = basis.problem
    aliased = problem.likelihood.aliased_parameters(problem, basis.aliased)
    beta = basis.beta if start is None else problem.stack(start)
    system = problem.evaluate(beta, "full" if basis.cholesky is None else None)
    if basis.cholesky is not None:
        # Least squares is solved already. One step of refinement removes the rounding error.
        step, _ = basis.elimination.rescored(problem, beta).solve(basis.cholesky, system.score)
        root = _vcov_root(basis.cholesky, aliased)
        return Solution(*problem.split(beta + step), aliased, 2, True, root)

    met_boundary = not np.isfinite(system.deviance)
    if met_boundary:
        beta, system = _valid_start(problem, beta)
    previous: _NewtonStep | None = None
    drifted = np.zeros(len(beta) - problem.size, bool)
    is_far = can_overshoot(problem)
    with progress.task("Fitting") as advance:
        for iteration in range(2, MAX_ITERATIONS + 1):
            elimination = eliminate(problem, beta)
            cholesky = _factor(problem, system, aliased, elimination)
            step, decrease = elimination.solve(cholesky, system.score)
            variances = np.append(cholesky.variances(), elimination.variances())
            score = np.append(system.score, elimination.score)
            overshot = _has_overshot(problem, previous, score, decrease)
            newton = _NewtonStep(step / 2 if overshot else step, decrease, variances, overshot)
            flat = newton.decrease <= _negligible_decrease(problem, system)
            diverging = np.pad(~cholesky.kept & ~aliased, (0, len(beta) - problem.size))
            if flat and previous and problem.likelihood.can_separate:
                # Near a finite optimum the variances stand still. Under separation they grow
                # by a factor of e or so in each iteration.
                diverging |= newton.variances > 1.5 * previous.variances
                drifted |= _keep_drifting(newton, previous)[problem.size :]
                diverging[problem.size :] |= drifted
            if flat and _has_converged(problem, beta, system, newton, previous, diverging):
                beta = beta if met_boundary else beta + newton.step
                root = _vcov_root(cholesky, aliased)
                found = Solution(*problem.split(beta), aliased, iteration, True, root, diverging)
                is_quadratic = problem.likelihood.has_exact_hessian and not diverging.any()
                deviance = system.deviance - (0 if met_boundary else decrease)
                return replace(found, deviance=deviance) if is_quadratic else found
            del cholesky, elimination
            before, previous = system.deviance, newton if flat else None
            taken = None if flat else _log_step(problem, beta, system, newton.step)
            share = safe_share(problem, newton.step) if is_far else 1
            step, is_far = share * newton.step, share < 1
            gain = _MIN_GAIN * float(score @ step) if can_overshoot(problem) and not flat else 0
            beta, system, hit_boundary = taken or _halve_step(problem, beta, system, step, gain)
            met_boundary |= hit_boundary
            advance(1)
            if hit_boundary and before - system.deviance <= 1e-12 * before:
                break
    root = vcov_root_at(problem, system, aliased, eliminate(problem, beta))
    problem, beta = problem.split(beta)
    converged = bool(flat or iteration < MAX_ITERATIONS)
    return Solution(problem, beta, aliased, iteration, converged, root, diverging, hit_boundary)


def null_fit(problem: FitProblem) -> Floats:
    """The parameters of the model that has no column but the intercept, if the formula has it."""
    likelihood = problem.likelihood
    beta = likelihood.null_parameters(problem)
    has_intercept = problem.design.variables.terms.intercept and likelihood.has_intercept
    if has_intercept and problem.design.has_offset:
        is_free = likelihood.per_parameter(np.arange(problem.width) == 0, True)
        beta[is_free] = irls(find_basis(problem.intercept_only())).beta
    return beta


def null_intercept(problem: FitProblem) -> float:
    """Of a GLM's `null_fit`; 0 if the formula has no intercept."""
    return float(null_fit(problem.intercept_only() if problem.effects else problem)[:1].sum())


def vcov_root_at(
    problem: FitProblem, system: LossAtPoint, aliased: Mask, elimination: Elimination | None = None
) -> Floats:
    """A square F, such that F F' is the inverse of the curvature. Effects need `elimination`."""
    return _vcov_root(_factor(problem, system, aliased, elimination), aliased)


def _factor(
    problem: FitProblem, system: LossAtPoint, aliased: Mask, elimination: Elimination | None
) -> InverseCholesky:
    assert elimination or not problem.effects
    gram = problem.likelihood.unpack_curvature(problem.matrix, "full", system.curvature)
    min_pivots = np.where(aliased, np.inf, _MIN_PIVOT * gram.diagonal())
    gram -= elimination.explained if elimination else 0
    return inverse_cholesky(gram, min_pivots)


def _vcov_root(cholesky: InverseCholesky, aliased: Mask) -> Floats:
    root = cholesky.inverse
    # A column whose information has vanished into rounding gets a huge variance, not none.
    lost = ~cholesky.kept & ~aliased
    root[:, lost] /= np.sqrt(np.maximum(np.abs(cholesky.pivots[lost]), 1e-30))
    root[:, aliased] = 0
    return root


def _has_overshot(
    problem: FitProblem, previous: _NewtonStep | None, score: Floats, decrease: float
) -> bool:
    if previous is None or previous.overshot or problem.likelihood.has_exact_hessian:
        return False
    return bool(decrease >= previous.decrease or score @ previous.step < -previous.decrease / 2)


def _keep_drifting(newton: _NewtonStep, previous: _NewtonStep) -> Mask:
    """Effects can diverge together while each alone stays well determined.

    Their steps show it, until the weights of the separated rows vanish into rounding.
    """
    return np.abs(newton.step) > np.maximum(_MIN_DRIFT, 0.9 * np.abs(previous.step))


def _negligible_decrease(problem: FitProblem, system: LossAtPoint) -> float:
    decrease = _DEVIANCE_TOLERANCE * abs(system.deviance)
    if problem.likelihood.can_separate:
        # The floor ends complete separation, where the deviance itself goes to zero. The cap
        # keeps a rare level of a long table from being taken for a separated one.
        mean_weight = problem.response.weight / problem.response.nobs
        decrease = min(max(decrease, 1e-9 * mean_weight), max(1e-3 * mean_weight, 1e-4 * decrease))
    return max(decrease, 0) + 1e-24 * system.eta_square


def _has_converged(
    problem: FitProblem,
    beta: Floats,
    system: LossAtPoint,
    newton: _NewtonStep,
    previous: _NewtonStep | None,
    diverging: Mask,
) -> bool:
    if previous and newton.decrease >= previous.decrease and not newton.overshot:
        return True  # Only rounding noise is left.
    if problem.frame.rows >= _UNCHECKED_STEP_MIN_ROWS and _can_skip_check(problem, system, newton):
        return True
    errors = np.sqrt(newton.variances * max(system.deviance, 0) / problem.response.nobs)
    tolerance = _STEP_TOLERANCE_WHEN_SEPARATED if diverging.any() else _STEP_TOLERANCE
    small = np.abs(newton.step) <= tolerance * (np.abs(beta) + errors)
    return bool((small | diverging).all())


def _can_skip_check(problem: FitProblem, system: LossAtPoint, newton: _NewtonStep) -> bool:
    """Whether the step is so small that no further pass need confirm convergence.

    With a canonical link IRLS is Newton's method, so the error left is the step's square. The
    weights change as eta does, so the standard errors are good to half of that change.
    """
    if not problem.likelihood.has_exact_hessian or system.total_weight <= 0:
        return False
    rms_eta_change = np.sqrt(abs(newton.decrease) / system.total_weight)
    # Absorbed effects have no standard errors, unless they stand for a wide factor.
    strict = problem.size if problem.design.effects else len(newton.step)
    sizes = np.abs(newton.step)
    return bool(
        max(sizes[:strict].max(initial=0), rms_eta_change / 2) <= _MAX_UNCHECKED_STEP
        and sizes[strict:].max(initial=0) <= _MAX_UNCHECKED_EFFECT_STEP
    )


def _log_step(
    problem: FitProblem, beta: Floats, system: LossAtPoint, step: Floats
) -> tuple[Floats, LossAtPoint, bool] | None:
    """A better step for absorbed Poisson effects, or None if there is none.

    By itself, a level's Newton step is s = Σy / Σmu - 1, where the exact one is log(1 + s).
    """
    if problem.effects is None or not problem.family.canonical == problem.family.link.name == "log":
        return None
    trial, largest = beta + step, problem.size + np.arange(problem.effects.codes.starts[1])
    trial[largest] = beta[largest] + np.log1p(np.maximum(step[largest], -0.9))
    found = problem.evaluate(trial)
    return (trial, found, False) if found.deviance < system.deviance else None


def _halve_step(
    problem: FitProblem, beta: Floats, system: LossAtPoint, step: Floats, gain: float = 0
) -> tuple[Floats, LossAtPoint, bool]:
    """Halve `step` and `gain` until the deviance falls by `gain`.

    The flag: a trial's means were invalid.
    """
    noise = 1e-11 * abs(system.deviance) + 1e-15 * (system.eta_square + problem.response.weight)
    hit_boundary = False
    for _ in range(_MAX_HALVINGS):
        trial = problem.evaluate(beta + step)
        if trial.deviance <= system.deviance - gain + noise:
            return beta + step, trial, hit_boundary
        hit_boundary |= not np.isfinite(trial.deviance)
        step, gain = step / 2, gain / 2
    return beta, system, True


def _constant_effects(problem: FitProblem, effects: Effects) -> Floats:
    """The stacked parameters of the intercept-only model."""
    beta, values = np.zeros(problem.width), np.zeros(effects.codes.size)
    if problem.design.intercept and problem.matrix.layout.dense[0] == 0:
        beta[0] = null_intercept(problem)
    else:
        largest = effects.codes.spans[0]
        values[largest] = null_intercept(problem) * effects.free[largest]
    return np.append(beta, values)


def _valid_start(problem: FitProblem, beta: Floats) -> tuple[Floats, LossAtPoint]:
    """From a first iterate with invalid means, step back towards the intercept-only model."""
    if problem.effects or (problem.design.intercept and problem.width > 1):
        safe = _constant_effects(problem, problem.effects) if problem.effects else null_fit(problem)
        if np.isfinite((system := problem.evaluate(safe)).deviance):
            return _halve_step(problem, safe, system, beta - safe)[:2]
    if not isinstance(problem.likelihood, GlmLikelihood):
        raise FitError("the fit cannot start: the offsets, or the starting values, are too extreme")
    family = problem.family
    raise FitError(
        f"no coefficients were found that give valid {family.name} means under the "
        f"{family.link.name} link. Add an intercept, or choose a link such as 'log' or 'logit'."
    )
