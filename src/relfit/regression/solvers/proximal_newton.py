"""Penalised IRLS: minimise the penalised quadratic model of the loss, step, and repeat."""

from dataclasses import replace

import numpy as np

from relfit.arrays import Floats
from relfit.regression.solvers.coordinate_descent import minimise_quadratic
from relfit.regression.solvers.objective import EvaluationRequest, Iterate, SolverRun
from relfit.regression.solvers.overshoot import means_have_jumped
from relfit.regression.solvers.penalty import Penalty

_MAX_ITERATIONS = 200
_MAX_HALVINGS = 40
_NEAR = 0.01


def proximal_newton(
    point: Iterate, penalty: Penalty, *, tolerance: float, quadratic: bool, exact: bool
) -> SolverRun[Iterate]:
    """Stop at a step below `tolerance` times the largest coefficient.

    The gradient alone decides where the optimum is. So the Hessian is reused, from one lambda to
    the next too, and is summed again only when the steps stop shrinking quickly.
    A `quadratic` loss equals its model, and needs no pass at all. Unless the Hessian is `exact`, it
    is only the expected one, so near the optimum its corrections are worth more than a new sum.
    """
    previous_size = np.inf
    for iteration in range(1, _MAX_ITERATIONS + 1):
        target = minimise_quadratic(point.curvature, point.gradient, point.theta, penalty)
        step = target - point.theta
        size = np.abs(step).max(initial=0)
        if quadratic or size <= tolerance * np.abs(target).max(initial=0):
            change = point.curvature @ step
            loss = point.loss + float(step @ (point.gradient + change / 2))
            gradient = point.gradient + change
            return Iterate(target, loss, gradient, point.curvature, iteration, True, point.mu_total)

        may_renew = exact or size > _NEAR
        stale, previous_size = may_renew and size > previous_size / 3, size
        value = point.loss + penalty(point.theta)
        for _ in range(_MAX_HALVINGS):
            trial = yield EvaluationRequest(target, "full" if stale else None)
            is_lower = trial.loss + penalty(target) <= value + 1e-12 * abs(value)
            if is_lower and not means_have_jumped(point, trial):
                break
            target, stale = (point.theta + target) / 2, may_renew
        else:
            break
        point = trial if stale else replace(trial, curvature=_bfgs_update(point, trial))
    return replace(point, iterations=iteration, converged=False)


def _bfgs_update(old: Iterate, new: Iterate) -> Floats:
    """Correct the Hessian along the step just taken, which is the direction that a path follows."""
    step, observed = new.theta - old.theta, new.gradient - old.gradient
    expected = old.curvature @ step
    if not 0 < 0.2 * (step @ expected) < step @ observed:
        return old.curvature
    vectors = np.array([observed, expected])
    correction: Floats = (vectors.T / [step @ observed, -(step @ expected)]) @ vectors
    return old.curvature + correction
