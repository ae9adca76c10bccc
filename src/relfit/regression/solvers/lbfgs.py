"""L-BFGS, or OWL-QN under an L1 penalty. It needs only gradients, not X'WX."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.regression.solvers.objective import EvaluationRequest, Iterate, SolverRun
from relfit.regression.solvers.overshoot import means_have_jumped
from relfit.regression.solvers.penalty import Penalty

HISTORY_SIZE = 20
_MAX_ITERATIONS = 5_000
_MAX_HALVINGS = 40
_STALL_ITERATIONS = 30


def lbfgs(point: Iterate, penalty: Penalty, *, tolerance: float) -> SolverRun[Iterate]:
    """Stop when no single coordinate can lower the loss by more than `tolerance`² of it.

    The Hessian's diagonal is the preconditioner: it evens out rare and common levels.
    """
    history: deque[tuple[Floats, Floats]] = deque(maxlen=HISTORY_SIZE)
    values = deque([point.loss + penalty(point.theta)], maxlen=_STALL_ITERATIONS)
    scale, has_l1 = abs(values[0]), penalty.l1 > 0
    for iteration in range(_MAX_ITERATIONS):
        theta, diagonal = point.theta, np.maximum(point.curvature + penalty.l2, 1e-300)
        subgradient = penalty.subgradient(theta, point.gradient)
        decrease = (subgradient**2 / diagonal).max(initial=0)
        stalled = len(values) == _STALL_ITERATIONS and values[0] - values[-1] <= 1e-15 * scale
        if decrease <= tolerance**2 * scale or stalled:
            return replace(point, iterations=iteration, converged=True)

        free = (theta != 0) | (subgradient != 0) | ~has_l1
        direction = -_inverse_hessian_matvec(subgradient, diagonal, history, free)
        orthant = np.where(theta != 0, np.sign(theta), -np.sign(subgradient))
        new_diagonal = iteration < 8 or iteration % 4 == 0
        for _ in range(_MAX_HALVINGS):
            target = theta + direction
            target[has_l1 & (np.sign(target) != orthant)] = 0
            trial = yield EvaluationRequest(target, "diagonal" if new_diagonal else None)
            value, slope = trial.loss + penalty(target), subgradient @ (target - theta)
            # Near the optimum the loss changes by rounding alone, so the gradient judges the step.
            curvature = (trial.gradient - point.gradient) @ (target - theta)
            is_flat = abs(value - values[-1]) <= 1e-13 * scale
            accepted = curvature < -2 * slope if is_flat else value <= values[-1] + 1e-4 * slope
            if slope < 0 and accepted and not means_have_jumped(point, trial):
                break
            direction /= 2
        else:
            if not history:
                break
            history.clear()
            continue
        step = target - theta
        history.append((step, trial.gradient - point.gradient + penalty.l2 * step))
        values.append(value)
        point = trial if new_diagonal else replace(trial, curvature=point.curvature)
    return replace(point, iterations=iteration, converged=bool(decrease <= 1e-12 * scale))


def _inverse_hessian_matvec(
    vector: Floats, diagonal: Floats, history: Iterable[tuple[Floats, Floats]], free: Mask
) -> Floats:
    """The two-loop recursion, on the coordinates that are free to move."""
    if not free.all():
        history = [(step * free, change * free) for step, change in history]
    pairs = [(s, y, curvature) for s, y in history if (curvature := s @ y) > 0]
    result, alphas = vector.copy(), []
    for step, change, curvature in reversed(pairs):
        alphas.append(step @ result / curvature)
        result -= alphas[-1] * change
    result /= diagonal
    if pairs:
        _, change, curvature = pairs[-1]
        result *= curvature / (change @ (change / diagonal))
    for step, change, curvature in pairs:
        result += (alphas.pop() - change @ result / curvature) * step
    return result
